"""The results of the operations that delete files."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from tablewright.core.results.base import Result


@dataclass(frozen=True, kw_only=True)
class CleanupResult(Result):
    """A dry run counts what a real one would delete. `older_than` is the cutoff, in ISO 8601."""

    operation: ClassVar[str] = "cleanup"

    dry_run: bool
    older_than: str | None = None
    deleted_files: int = 0
    deleted_bytes: int = 0
    files_by_kind: dict[str, int] = field(default_factory=dict)
    bytes_by_kind: dict[str, int] = field(default_factory=dict)
    failed_deletions: int = 0
    sample: list[str] = field(default_factory=list)
    report_path: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ExpireSnapshotsResult(CleanupResult):
    operation: ClassVar[str] = "expire-snapshots"

    expired_snapshots: int = 0
    retained_snapshots: int = 0
    removed_refs: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class RemoveOrphansResult(CleanupResult):
    operation: ClassVar[str] = "remove-orphans"

    listed_files: int = 0
    listed_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class VacuumResult(CleanupResult):
    operation: ClassVar[str] = "vacuum"

    version: int
    listed_files: int = 0
    listed_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class CleanupLogResult(CleanupResult):
    """`checkpoint_version` is where the log now starts. `skipped` says why nothing could go."""

    operation: ClassVar[str] = "cleanup-log"

    checkpoint_version: int | None = None
    skipped: str | None = None
