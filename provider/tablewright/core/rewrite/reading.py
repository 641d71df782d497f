"""A data file's live rows, in the table's schema."""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tablewright.core.avro import decoding
from tablewright.core.errors import (
    CorruptTableError,
    StorageError,
    TablewrightError,
    UnsupportedFeatureError,
)
from tablewright.core.quantities import MIB
from tablewright.core.rewrite.avro_rows import AvroRows
from tablewright.core.rewrite.buffers import Vector
from tablewright.core.rewrite.dictionaries import has_dictionaries_over
from tablewright.core.rewrite.orc_rows import OrcRows
from tablewright.core.rewrite.parquet import calendars
from tablewright.core.rewrite.parquet.reader import ParquetRows
from tablewright.core.rewrite.projection import ColumnMatching, Constants, Projection
from tablewright.core.rewrite.stored_rows import StoredRows
from tablewright.core.schema.types import Field, Primitive, StructType, walk
from tablewright.core.storage.files import Storage

DEFAULT_BATCH_BYTES = 8 * MIB
WHOLE_FILE_SIZE = 8 * MIB

RowFilter: TypeAlias = Callable[[pa.RecordBatch, int], Vector]

_NANOSECOND_TYPES = (Primitive.TIMESTAMP_NS, Primitive.TIMESTAMPTZ_NS)


@dataclass(frozen=True)
class Inherited:
    """Row lineage: what a null in a column stands for, given the row's position in its file."""

    first: int
    step: int = 0


@dataclass(frozen=True, kw_only=True)
class InputFile:
    """`size` only guides how the file is read, while `record_count` is checked.

    `deleted_positions` gives sorted positions. `deleted_rows` marks rows of a batch, given the
    position of its first. Both are called on a worker thread, once the file's turn has come. So is
    `content`, which waits for the bytes of a file that was asked for earlier.
    """

    location: str
    size: int
    record_count: int | None
    file_format: str = "parquet"
    constants: Constants = field(default_factory=dict)
    inherited: Mapping[int, Inherited] = field(default_factory=dict)
    deleted_positions: Callable[[], Vector] | None = None
    deleted_rows: RowFilter | None = None
    content: Callable[[], bytes] | None = None


@dataclass
class RowCounts:
    read: int = 0
    deleted: int = 0


class FileReader:
    """Reads files of any earlier schema as `fields`. Threads may share it."""

    def __init__(
        self,
        storage: Storage,
        fields: Sequence[Field],
        matching: ColumnMatching,
        *,
        refuse_legacy_calendar: bool = False,
    ) -> None:
        self.storage = storage
        self.fields = tuple(fields)
        self.matching = matching
        self._refuse_legacy_calendar = refuse_legacy_calendar
        self._projections: dict[tuple[bytes, bool], Projection] = {}
        self._has_nanoseconds = any(
            path[-1].type in _NANOSECOND_TYPES for path in walk(StructType(self.fields))
        )

    def live_rows(
        self,
        file: InputFile,
        batch_bytes: int = DEFAULT_BATCH_BYTES,
        counts: RowCounts | None = None,
        encoded: Collection[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        """`counts` starts at zero, and is complete when the batches end.

        If columns are named in `encoded`, any top-level text may come as `ENCODED_TEXT`.
        """
        counts = counts or RowCounts()
        positions = file.deleted_positions() if file.deleted_positions else None
        # A deleted value must not live on in a dictionary, and a large file is not read twice.
        if file.deleted_positions or file.deleted_rows or file.size > WHOLE_FILE_SIZE:
            encoded = ()
        for batch in self._all_rows(file, batch_bytes, encoded):
            start = counts.read
            counts.read += batch.num_rows
            batch = self._with_lineage(batch, file.inherited, start)
            deleted = _deleted(batch, start, positions, file.deleted_rows)
            if deleted is not None and deleted.any():
                counts.deleted += int(deleted.sum())
                batch = batch.filter(pa.array(~deleted))
            if batch.num_rows:
                yield batch
        if file.record_count not in (None, counts.read):
            raise CorruptTableError(
                f"{file.location} has {counts.read} rows, "
                f"but the table's metadata says {file.record_count}."
            )

    def holds_legacy_dates(self, file: InputFile) -> bool:
        """Whether reading the file would raise `LegacyCalendarError`."""
        with naming_file(file.location), self._open(file) as stored:
            if not (isinstance(stored, ParquetRows) and calendars.uses_legacy_calendar(stored)):
                return False
            columns = self._projection(stored.schema).stored_columns
            batches = stored.batches(columns, DEFAULT_BATCH_BYTES)
            return any(map(calendars.holds_early_dates, batches))

    def _all_rows(
        self, file: InputFile, batch_bytes: int, encoded: Collection[str]
    ) -> Iterator[pa.RecordBatch]:
        """Where dictionaries fail, plain reading takes over, and meets any real damage again.

        Arrow makes none from the DELTA encodings, and repeats a growing one in every batch.
        """
        done = 0
        if encoded:
            with suppress(CorruptTableError):
                for batch in self._projected_rows(file, batch_bytes, encoded):
                    if has_dictionaries_over(batch, batch_bytes // 4):
                        break
                    done += batch.num_rows
                    yield batch
                else:
                    return
        for batch in self._projected_rows(file, batch_bytes, ()):
            if done < batch.num_rows:
                yield batch.slice(done) if done else batch
            done = max(0, done - batch.num_rows)

    def _projected_rows(
        self, file: InputFile, batch_bytes: int, encoded: Collection[str]
    ) -> Iterator[pa.RecordBatch]:
        constant_width = sum(len(v) for v in file.constants.values() if isinstance(v, str | bytes))
        most_rows = max(1, batch_bytes // max(constant_width, 1))
        with naming_file(file.location), self._open(file, encoded) as stored:
            check_dates = False
            if isinstance(stored, ParquetRows):
                check_dates = self._refuse_legacy_calendar and calendars.uses_legacy_calendar(
                    stored
                )
                if self._has_nanoseconds and stored.has_int96:
                    raise UnsupportedFeatureError("its INT96 timestamps would lose nanoseconds")
            projection = self._projection(stored.schema, keeps_encoded=bool(encoded))
            for batch in stored.batches(projection.stored_columns, batch_bytes):
                if check_dates and calendars.holds_early_dates(batch):
                    raise calendars.LegacyCalendarError("it has dates in Spark's legacy calendar")
                for start in range(0, batch.num_rows, most_rows):
                    part = batch if batch.num_rows <= most_rows else batch.slice(start, most_rows)
                    yield projection.apply(part, file.constants)

    @contextmanager
    def _open(self, file: InputFile, encoded: Collection[str] = ()) -> Iterator[StoredRows]:
        file_format = file.file_format.lower()
        if file_format not in ("parquet", "avro", "orc"):
            raise UnsupportedFeatureError(f"its format, {file.file_format}, is unknown")
        with self._source(file, for_arrow=file_format != "avro") as source:
            if file_format == "avro":
                with decoding(file.location):
                    yield AvroRows(source)
            else:
                yield ParquetRows(source, encoded) if file_format == "parquet" else OrcRows(source)

    @contextmanager
    def _source(self, file: InputFile, *, for_arrow: bool) -> Iterator[BinaryIO]:
        if file.size <= WHOLE_FILE_SIZE:
            data = file.content() if file.content else self.storage.read(file.location)
            yield pa.BufferReader(data) if for_arrow else io.BytesIO(data)
        else:
            with self.storage.open_input(file.location) as stream:
                yield stream

    def _projection(self, stored: pa.Schema, *, keeps_encoded: bool = False) -> Projection:
        key = stored.remove_metadata().serialize().to_pybytes(), keeps_encoded
        if key not in self._projections:
            self._projections[key] = Projection(stored, self.fields, self.matching, keeps_encoded)
        return self._projections[key]

    def _with_lineage(
        self, batch: pa.RecordBatch, inherited: Mapping[int, Inherited], start: int
    ) -> pa.RecordBatch:
        for at, column in enumerate(self.fields if inherited else ()):
            if lineage := inherited.get(column.id):
                values = lineage.first + lineage.step * np.arange(start, start + batch.num_rows)
                filled = pc.coalesce(batch.column(at), pa.array(values, pa.int64()))
                batch = batch.set_column(at, batch.schema.field(at), filled)
        return batch


def _deleted(
    batch: pa.RecordBatch,
    start: int,
    positions: Vector | None,
    by_value: RowFilter | None,
) -> Vector | None:
    deleted = by_value(batch, start) if by_value else None
    if positions is not None:
        deleted = np.zeros(batch.num_rows, bool) if deleted is None else deleted
        first, last = np.searchsorted(positions, [start, start + batch.num_rows])
        deleted[positions[first:last].astype(np.int64) - start] = True
    return deleted


@contextmanager
def naming_file(location: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedFeatureError as error:
        raise type(error)(f"{location} cannot be read: {str(error).rstrip('.')}.") from error
    except (TablewrightError, MemoryError):
        raise
    except (pa.ArrowException, ValueError, OSError) as error:
        # Arrow reports damaged bytes as an OSError too, but one without an error number.
        if isinstance(error, OSError) and error.errno:
            raise StorageError(f"Cannot read {location}: {error.strerror}.") from error
        cause = " ".join(str(error).split()).rstrip(".")
        raise CorruptTableError(f"{location} cannot be read: {cause}.") from error
