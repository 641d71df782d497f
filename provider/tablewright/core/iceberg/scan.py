"""From data files and the deletes that apply to them, to inputs whose live rows can be read."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tablewright.core.control import RunControl
from tablewright.core.iceberg.content_files import ContentFile, FileIdentity, PartitionKey
from tablewright.core.iceberg.data_files import LAST_UPDATED, ROW_ID
from tablewright.core.iceberg.deletes.equality import EqualityDeletes, KeyColumns, Target
from tablewright.core.iceberg.deletes.index import DeleteIndex, sequence_number
from tablewright.core.iceberg.deletes.positions import PositionDeletes, as_input
from tablewright.core.iceberg.metadata import TableMetadata
from tablewright.core.iceberg.name_mapping import read_name_mapping
from tablewright.core.iceberg.transforms import IDENTITY
from tablewright.core.rewrite.buffers import Vector
from tablewright.core.rewrite.projection import ColumnMatching, Constants
from tablewright.core.rewrite.reading import FileReader, Inherited, InputFile, RowFilter
from tablewright.core.schema.types import Field
from tablewright.core.storage.files import Storage


class Scan:
    """Reads what `files` gives as `fields`, one group of them after another.

    `paths_named` fills with the data files that each shared position delete file names.
    """

    def __init__(
        self,
        storage: Storage,
        metadata: TableMetadata,
        deletes: DeleteIndex,
        files: Callable[[], Iterable[ContentFile]],
        fields: Sequence[Field],
        memory_limit: int,
        control: RunControl,
    ) -> None:
        self._storage = storage
        self._metadata = metadata
        self._deletes = deletes
        self._memory_budget = memory_limit // 4
        self._control = control
        self._oldest: dict[PartitionKey | None, int] = {}
        for file in files():
            for scope in (None, file.partition_key):
                age = sequence_number(file)
                self._oldest[scope] = min(self._oldest.get(scope, age), age)
        self._keys = KeyColumns(
            metadata,
            (
                field_id
                for scope, oldest in self._oldest.items()
                for delete in deletes.equality_in(scope, after=oldest)
                for field_id in delete.equality_ids or ()
            ),
        )
        self._global_deletes = self._equality_deletes(None, files)
        matching = ColumnMatching(read_name_mapping(metadata.properties))
        self.reader = FileReader(storage, (*fields, *self._keys.fields), matching)
        self.paths_named: dict[FileIdentity, frozenset[str]] = {}

    def inputs(self, group: Sequence[ContentFile]) -> Iterator[InputFile]:
        """A partition's deletes live as long as its inputs do, so keep its files together."""
        positioned = self._with_positions(group, self.paths_named)
        for scope, run in itertools.groupby(group, key=lambda file: file.partition_key):
            files = list(run)
            equality = [*self._global_deletes, *self._equality_deletes(scope, files.copy)]
            for file in files:
                yield positioned(file, self._equality_filter(equality, file))

    def preview(self, group: Sequence[ContentFile]) -> Iterator[InputFile]:
        """Without equality deletes, which are too large to hold twice."""
        positioned = self._with_positions(group, {})
        return (positioned(file, None) for file in group)

    def _with_positions(
        self, group: Sequence[ContentFile], paths_named: dict[FileIdentity, frozenset[str]]
    ) -> Callable[[ContentFile, RowFilter | None], InputFile]:
        positional = {file.path: self._deletes.positional(file) for file in group}
        positions = PositionDeletes(self._storage, positional, paths_named)

        def input_file(file: ContentFile, deleted_rows: RowFilter | None) -> InputFile:
            has_positions = bool(positional[file.path])
            return dataclasses.replace(
                self._whole(file),
                inherited=_lineage(file),
                deleted_positions=functools.partial(positions.of, file.path)
                if has_positions
                else None,
                deleted_rows=deleted_rows,
            )

        return input_file

    def _whole(self, file: ContentFile) -> InputFile:
        return dataclasses.replace(as_input(file), constants=self._identity_values(file))

    def _equality_deletes(
        self, scope: PartitionKey | None, data_files: Callable[[], Iterable[ContentFile]]
    ) -> list[EqualityDeletes]:
        def targets() -> Iterator[Target]:
            return (Target(self._whole(file), sequence_number(file)) for file in data_files())

        by_columns: dict[Hashable, list[ContentFile]] = defaultdict(list)
        for file in self._deletes.equality_in(scope, after=self._oldest.get(scope, 0)):
            by_columns[frozenset(file.equality_ids or ())].append(file)
        budget = self._memory_budget // max(len(by_columns), 1)
        return [
            EqualityDeletes(self._storage, self._metadata, files, targets, budget, self._control)
            for files in by_columns.values()
        ]

    def _equality_filter(
        self, candidates: Sequence[EqualityDeletes], file: ContentFile
    ) -> RowFilter | None:
        age = sequence_number(file)
        newer = [deletes for deletes in candidates if deletes.highest_sequence_number > age]

        def deleted(batch: pa.RecordBatch, start: int) -> Vector:
            masks = [
                deletes.deleted(file, start, self._keys.values(batch, deletes.field_ids))
                for deletes in newer
            ]
            return functools.reduce(np.logical_or, masks)

        return deleted if newer else None

    def _identity_values(self, file: ContentFile) -> Constants:
        """Imported files leave out their partition columns."""
        fields = self._metadata.specs[file.spec_id].fields
        return {
            field.source_id: value
            for field, value in zip(fields, file.partition, strict=True)
            if field.transform == IDENTITY
        }


def _lineage(file: ContentFile) -> dict[int, Inherited]:
    """A file from before the upgrade to version 3 has no row ids to keep."""
    if file.first_row_id is None:
        return {}
    return {
        ROW_ID.id: Inherited(file.first_row_id, step=1),
        LAST_UPDATED.id: Inherited(sequence_number(file)),
    }
