"""Parquet data files, in batches of a bounded decoded size."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tablewright.core.quantities import MIB
from tablewright.core.rewrite.stored_rows import rows_in

MAX_BATCH_ROWS = 128 * 1024

_PROBE_ROWS = 16
_MAX_GROWTH = 32
# How far above the batch size an unlikely worst case may lie before a file is probed.
_WORST_CASE_ALLOWANCE = 64
# How many columns are taken to share most of a row group's bytes.
_LARGE_COLUMNS = 4


class ParquetRows:
    def __init__(self, source: pa.NativeFile | BinaryIO, encoded: Collection[str] = ()) -> None:
        """The columns named in `encoded` come as dictionaries, if the file has them all."""
        try:
            self._reader = _opened(source, encoded)
        except KeyError:
            self._reader = _opened(source, ())
        self.metadata = self._reader.metadata
        self.schema = self._reader.schema_arrow

    @property
    def has_int96(self) -> bool:
        return any(column.physical_type == "INT96" for column in self.metadata.schema)

    def batches(self, columns: Sequence[int], batch_bytes: int) -> Iterator[pa.RecordBatch]:
        reader = self._reader
        leaves = None
        if len(columns) < len(self.schema):
            names = {self.schema.field(at).name for at in columns}
            leaves = [at for at, path in enumerate(reader.column_paths) if path[0] in names]
        rows = self._first_batch_rows(batch_bytes)
        groups = range(self.metadata.num_row_groups)
        for batch in reader.iter_batches(rows, groups, column_indices=leaves, use_threads=False):
            if batch.num_rows < self.metadata.num_rows:
                rows = min(rows_in(batch_bytes, batch), rows * _MAX_GROWTH, MAX_BATCH_ROWS)
                reader.set_batch_size(rows)
            yield batch

    def _first_batch_rows(self, batch_bytes: int) -> int:
        """No footer tells the decoded size: one dictionary entry may fill every row."""
        if self.metadata.num_row_groups == 1 and self.metadata.num_rows <= MAX_BATCH_ROWS:
            group = self.metadata.row_group(0)
            # Never `group.column`, in which Arrow ends the process if the footer is damaged.
            widest = group.total_byte_size // max(1, min(group.num_columns, _LARGE_COLUMNS))
            if group.num_rows * widest <= _WORST_CASE_ALLOWANCE * batch_bytes:
                return MAX_BATCH_ROWS
        return _PROBE_ROWS


def _opened(source: pa.NativeFile | BinaryIO, encoded: Collection[str]) -> pq.ParquetReader:
    # `ParquetFile` would index every column's path, which thousands of small files feel.
    reader = pq.ParquetReader()
    reader.open(
        source,
        read_dictionary=encoded or None,
        # Nanoseconds, the default, cannot hold years before 1677 or after 2262.
        coerce_int96_timestamp_unit="us",
        arrow_extensions_enabled=False,
        # Arrow would otherwise keep every row group that it has read.
        pre_buffer=False,
        buffer_size=0 if isinstance(source, pa.BufferReader) else MIB // 4,
        page_checksum_verification=True,
    )
    return reader
