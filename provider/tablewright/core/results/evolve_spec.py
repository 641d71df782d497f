"""The result of a partition evolution."""

from __future__ import annotations

from dataclasses import dataclass, field

from tablewright.core.results.base import Result


@dataclass(frozen=True, kw_only=True)
class EvolveSpecResult(Result):
    """A dry run gives the same figures as the commit would."""

    dry_run: bool
    changed: bool
    spec_id: int
    previous_spec_id: int
    fields: list[str]
    diff: list[str]
    files_on_old_specs: int
    warnings: list[str] = field(default_factory=list)
