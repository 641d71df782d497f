"""What a result says was done to the table."""

from __future__ import annotations

from tablewright.core.results.checkpoint import CheckpointResult
from tablewright.core.results.cleanup import CleanupResult, ExpireSnapshotsResult
from tablewright.core.results.compact import CompactResult
from tablewright.core.results.evolve_spec import EvolveSpecResult
from tablewright.core.results.migrate import MigrateResult
from tablewright.core.results.rewrite_manifests import RewriteManifestsResult
from tablewright.core.results.summary import OperationResult


def is_dry_run(result: OperationResult) -> bool:
    return bool(getattr(result, "dry_run", False))


def changed_table(result: OperationResult) -> bool:
    if is_dry_run(result):
        return False
    match result:
        case MigrateResult() | EvolveSpecResult():
            return result.changed
        case CompactResult():
            return result.commits > 0
        case CheckpointResult():
            return result.created
        case RewriteManifestsResult():
            return result.snapshot_id is not None
        case ExpireSnapshotsResult():
            return bool(result.expired_snapshots or result.removed_refs or result.deleted_files)
        case CleanupResult():
            return result.deleted_files > 0
    return False
