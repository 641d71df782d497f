"""The result of a Delta checkpoint."""

from __future__ import annotations

from dataclasses import dataclass, field

from tablewright.core.results.base import Result


@dataclass(frozen=True, kw_only=True)
class CheckpointResult(Result):
    """`skipped` says why there was nothing to do. A dry run counts the actions and has no files."""

    dry_run: bool
    version: int
    kind: str
    created: bool = False
    skipped: str | None = None
    previous_checkpoint_version: int | None = None
    actions: int = 0
    data_files: int = 0
    tombstones: int = 0
    size_bytes: int = 0
    files: list[str] = field(default_factory=list)
