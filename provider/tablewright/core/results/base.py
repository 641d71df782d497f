"""What all results share."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Result:
    """Fields hold JSON's types only. Snapshot ids are strings, which browsers do not round."""

    table: str
    format: str

    def to_dict(self) -> dict[str, Any]:
        """The operator's XCom, and the command's `--json`."""
        return dataclasses.asdict(self)
