"""Whether a table's rows have changed."""

from __future__ import annotations

from dataclasses import dataclass

from tablewright.core.results.base import Result


@dataclass(frozen=True, kw_only=True)
class NewDataResult(Result):
    """`watermark`, `snapshot_id` and `version` are of the state that was looked at.

    `reason` is `commit`, `rollback`, `recreated` or `history-lost`, and unset without new data.
    """

    has_new_data: bool
    reason: str | None
    watermark: str
    snapshot_id: str | None = None
    version: int | None = None
