"""The NaN counts that manifests hold for a plan's files. A plan itself keeps no metrics."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from tablewright.core.control import RunControl
from tablewright.core.errors import MissingFileError
from tablewright.core.iceberg.compaction.plan import CompactionPlan
from tablewright.core.iceberg.manifests.manifest_list import read_manifest_list
from tablewright.core.iceberg.manifests.reader import live_files
from tablewright.core.rewrite.parquet import copier
from tablewright.core.storage.files import Storage


class RecordedNans:
    """Reads nothing until asked, and then only about files that are large enough to copy."""

    def __init__(self, storage: Storage, plan: CompactionPlan, control: RunControl) -> None:
        self._storage = storage
        self._plan = plan
        self._control = control

    def of(self, path: str) -> Mapping[int, int]:
        return self._by_path.get(path, {})

    @cached_property
    def _by_path(self) -> dict[str, Mapping[int, int]]:
        storage, plan = self._storage, self._plan
        large = [file for file in plan.files if file.file_size >= copier.MIN_ROW_GROUP_SIZE]
        paths, holders = {file.path for file in large}, {file.manifest for file in large}
        by_path: dict[str, Mapping[int, int]] = {}
        distinct: dict[object, Mapping[int, int]] = {}
        # The planned snapshot may have expired since, which is for the commit to judge.
        with suppress(MissingFileError):
            listed = read_manifest_list(storage, plan.snapshot)
            manifests = (each for each in listed if each.manifest_path in holders)
            for file in live_files(storage, plan.metadata, manifests):
                self._control.check()
                if file.path in paths and (counts := file.metrics.nan_value_counts):
                    by_path[file.path] = distinct.setdefault(tuple(counts.items()), counts)
        return by_path
