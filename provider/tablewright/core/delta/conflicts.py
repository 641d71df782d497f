"""What other writers did since a snapshot, as far as it matters to a rewrite of its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tablewright.core.delta.actions import TEXT, Action, members
from tablewright.core.delta.json_actions import blocks_newest_first
from tablewright.core.delta.paths import canonical_paths
from tablewright.core.delta.snapshot import CLUSTERING_DOMAIN, Snapshot
from tablewright.core.delta.table import DeltaTable
from tablewright.core.errors import CommitConflictError
from tablewright.core.rewrite.committing import GroupConflictError


class ConflictChecker:
    """Reads each commit once, however often it is asked."""

    def __init__(self, table: DeltaTable, planned: Snapshot) -> None:
        self._table = table
        self._checked_version = planned.version
        self._touched: list[pa.Array] = []

    def check(self, latest: Snapshot, paths_by_group: Mapping[int, Sequence[str]]) -> None:
        """Any action on an input's path conflicts: a removal, a new vector or new row ids."""
        self._read_until(latest.version)
        paths = [path for group in paths_by_group.values() for path in group]
        groups = [index for index, group in paths_by_group.items() for _ in group]
        touched = pa.chunked_array(self._touched, TEXT)
        is_touched = pc.is_in(canonical_paths(pa.array(paths, TEXT)), touched)
        if hits := pc.indices_nonzero(is_touched).to_pylist():
            raise GroupConflictError(
                f"Another writer removed or changed {paths[hits[0]]} while it was being "
                "rewritten, so the rewrite was not committed; run again.",
                {groups[hit] for hit in hits},
            )

    def _read_until(self, version: int) -> None:
        if version == self._checked_version:
            return
        commits = self._table.list_log().commits
        newer = range(self._checked_version + 1, version + 1)
        if any(each not in commits for each in newer):
            raise CommitConflictError(
                "Commits made since planning have left the log, so conflicts cannot be ruled "
                "out; run again."
            )
        for block in blocks_newest_first(self._table.storage, [commits[each] for each in newer]):
            if changed := next(filter(None, map(_redefined, block.table_actions())), None):
                raise CommitConflictError(
                    f"Another writer changed the table's {changed} meanwhile, so the rewrite "
                    "was not committed; run again."
                )
            for structs in block.file_actions().columns:
                self._touched.append(canonical_paths(members(structs)["path"].drop_null()))
        self._checked_version = version


def _redefined(action: Action) -> str | None:
    if action.get("protocol"):
        return "protocol"
    if action.get("metaData"):
        return "metadata"
    domain = action.get("domainMetadata") or {}
    return "clustering" if domain.get("domain") == CLUSTERING_DOMAIN else None
