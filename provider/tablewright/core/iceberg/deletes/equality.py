"""Reading equality delete files, and matching rows against them."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tablewright.core.control import RunControl
from tablewright.core.errors import CorruptTableError, RefusedError
from tablewright.core.iceberg.content_files import ContentFile
from tablewright.core.iceberg.deletes.index import sequence_number
from tablewright.core.iceberg.deletes.positions import as_input
from tablewright.core.iceberg.metadata import TableMetadata
from tablewright.core.iceberg.name_mapping import read_name_mapping
from tablewright.core.quantities import format_size
from tablewright.core.rewrite.buffers import Vector
from tablewright.core.rewrite.columns import column_at
from tablewright.core.rewrite.key_index import KeyIndex
from tablewright.core.rewrite.keys import comparable
from tablewright.core.rewrite.projection import ColumnMatching
from tablewright.core.rewrite.reading import FileReader
from tablewright.core.schema.types import Field, FieldPath, StructType, is_nested, is_repeated
from tablewright.core.storage.files import Storage

# A hash, a place in the bucket table and scratch room for sorting.
_INDEX_BYTES_PER_KEY = 24


class KeyColumns:
    """The columns that equality deletes compare, dropped ones included.

    Each is read as a top-level field of its own: the path down to it, and nothing else.
    """

    def __init__(self, metadata: TableMetadata, field_ids: Iterable[int]) -> None:
        self._paths = {id_: _pruned_path(metadata, id_) for id_ in sorted(set(field_ids))}
        self.fields = tuple(path[0] for path in self._paths.values())

    def values(self, batch: pa.RecordBatch, field_ids: Iterable[int]) -> list[pa.Array]:
        """From a batch that ends with `fields`."""
        first = batch.num_columns - len(self.fields)
        positions = {field_id: first + at for at, field_id in enumerate(self._paths)}
        return [
            comparable(
                column_at(batch.select([positions[id_]]), self._paths[id_], self._paths[id_])
            )
            for id_ in field_ids
        ]


def _pruned_path(metadata: TableMetadata, field_id: int) -> FieldPath:
    path = metadata.find_column(field_id)
    if path is None or is_nested(path[-1].type) or is_repeated(path):
        raise CorruptTableError(
            f"An equality delete compares the field with id {field_id}, "
            "which is not a primitive column in any of the table's schemas."
        )
    # Files written after the column was dropped lack it, even if it was required.
    pruned: list[Field] = [dataclasses.replace(path[-1], required=False)]
    for parent in reversed(path[:-1]):
        pruned.insert(0, dataclasses.replace(parent, type=StructType((pruned[0],)), required=False))
    return tuple(pruned)


class EqualityDeletes:
    """Delete files of one scope and one set of columns, read when a row first needs them."""

    def __init__(
        self,
        storage: Storage,
        metadata: TableMetadata,
        files: Sequence[ContentFile],
        memory_budget: int,
        control: RunControl,
    ) -> None:
        self.field_ids = sorted(set(files[0].equality_ids or ()))
        self.highest_sequence_number = max(map(sequence_number, files))
        self._files = files
        self._memory_budget = memory_budget
        self._control = control
        self._columns = KeyColumns(metadata, self.field_ids)
        matching = ColumnMatching(read_name_mapping(metadata.properties), absent_is_error=True)
        self._reader = FileReader(storage, self._columns.fields, matching)
        self._lock = threading.Lock()
        self._index: KeyIndex | None = None

    def deleted(self, keys: Sequence[pa.Array], data_sequence_number: int) -> Vector:
        """A delete applies only to rows that are strictly older than itself."""
        with self._lock:
            self._index = self._index or self._load(keys)
        return self._index.has_number_above(keys, data_sequence_number)

    def _load(self, sample: Sequence[pa.Array]) -> KeyIndex:
        names = [*map(str, self.field_ids), "sequence_number"]
        empty = [*(column.slice(0, 0) for column in sample), pa.array([], pa.int64())]
        batches = [pa.RecordBatch.from_arrays(empty, names)]
        held = 0
        for file in self._files:
            for batch in self._reader.live_rows(as_input(file)):
                self._control.check()
                numbers = pa.array(np.full(batch.num_rows, sequence_number(file), np.int64))
                keys = self._columns.values(batch, self.field_ids)
                batches.append(pa.RecordBatch.from_arrays([*keys, numbers], names))
                held += _cost(batches[-1])
                if held > self._memory_budget:
                    # An upsert stream deletes the same keys again and again.
                    batches = [KeyIndex(pa.Table.from_batches(batches)).as_rows(names)]
                    held = _cost(batches[0])
                    self._check_fits(held, batches[0].num_rows)
        return KeyIndex(pa.Table.from_batches(batches))

    def _check_fits(self, held: int, keys: int) -> None:
        if held > self._memory_budget * 3 // 4:
            raise RefusedError(
                f"The equality deletes of one group hold more than {keys} distinct keys, too many "
                f"for their share of memory ({format_size(self._memory_budget)}); "
                "raise memory_limit."
            )


def _cost(keys: pa.RecordBatch) -> int:
    return int(keys.nbytes + _INDEX_BYTES_PER_KEY * keys.num_rows)
