"""Z-order over ranks. Raw bits would let a column with a wide range drown out the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tablewright.core.rewrite.buffers import Vector
from tablewright.core.rewrite.sorting import Workspace
from tablewright.core.rewrite.spill import SpillFile, packed

Z_COLUMN = "z"
MAX_COLUMNS = 16

_RANK_BITS = 12
_SAMPLE_ROWS = 2**15


def with_z_values(
    batches: Iterable[pa.RecordBatch], columns: Sequence[str], workspace: Workspace
) -> Iterator[pa.RecordBatch]:
    """Ranks come from a sample of all rows, so every batch waits until the last was seen."""
    sample = _Sample(columns)
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    overflow: SpillFile | None = None
    with ExitStack() as files:
        for batch in batches:
            sample.add(batch)
            held_bytes += batch.nbytes
            if held_bytes <= workspace.budget:
                held.append(batch)
                continue
            if overflow is None:
                overflow = SpillFile(batch.schema, workspace.spill_directory)
                files.enter_context(closing(overflow))
            overflow.append(packed(batch))
        if not held_bytes:
            return
        bits = min(_RANK_BITS, 64 // len(columns))
        boundaries = sample.quantiles(2**bits - 1)

        def ranked(batch: pa.RecordBatch) -> pa.RecordBatch:
            workspace.control.check()
            ranks = [_ranks(batch.column(c), b) for c, b in zip(columns, boundaries, strict=True)]
            return batch.append_column(Z_COLUMN, pa.array(_interleave(ranks, bits)))

        yield from workspace.map(ranked, (held.pop() for _ in range(len(held))))
        if spilled := overflow:
            yield from workspace.map(lambda at: ranked(spilled.read(at)), range(len(spilled)))


class _Sample:
    """A uniform sample of bounded size: the rate halves whenever it has grown too large."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = list(columns)
        self._random = np.random.default_rng(0)
        self._rate = 1.0
        self._batches: list[pa.RecordBatch] = []
        self._rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(self._thinned(batch.select(self._columns), self._rate))
        self._rows += self._batches[-1].num_rows
        while self._rows > 2 * _SAMPLE_ROWS:
            self._batches = [self._thinned(pa.concat_batches(self._batches), 0.5)]
            self._rows = self._batches[0].num_rows
            self._rate /= 2

    def quantiles(self, count: int) -> list[pa.Array]:
        columns = (column.drop_null().sort() for column in pa.concat_batches(self._batches).columns)
        return [c.take(np.arange(count) * len(c) // count) if len(c) else c for c in columns]

    def _thinned(self, batch: pa.RecordBatch, rate: float) -> pa.RecordBatch:
        return batch.filter(pa.array(self._random.random(batch.num_rows) < rate))


def _ranks(values: pa.Array, boundaries: pa.Array) -> Vector:
    if not len(boundaries):
        return np.zeros(len(values), np.int64)
    found = pc.search_sorted(_searchable(boundaries), _searchable(values))
    ranks: Vector = found.fill_null(0).to_numpy()
    return ranks


def _searchable(array: pa.Array) -> pa.Array:
    """Arrow cannot search every type. Rounding a decimal only blurs ranks that are close."""
    if pa.types.is_decimal(array.type):
        return array.cast(pa.float64(), safe=False)
    if pa.types.is_boolean(array.type):
        return array.cast(pa.int8())
    return array.cast(pa.binary()) if pa.types.is_fixed_size_binary(array.type) else array


def _interleave(ranks: Sequence[Vector], bits: int) -> Vector:
    every_rank = np.arange(2**bits, dtype=np.uint64)
    spread = np.zeros_like(every_rank)
    for bit in range(bits):
        spread |= (every_rank >> bit & 1) << bit * len(ranks)
    z_values = np.zeros(len(ranks[0]), np.uint64)
    for column in ranks:
        z_values = z_values << 1 | spread[column]
    return z_values
