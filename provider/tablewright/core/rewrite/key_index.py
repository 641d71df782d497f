"""Looking rows up by key, with nulls that match nulls.

An Arrow join would build its hash table again for every batch, and never matches a null. Here
the keys are hashed once; a hash finds the candidates, and their values decide.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tablewright.core.rewrite import murmur
from tablewright.core.rewrite.buffers import Vector, byte_ranges, contiguous, integers, null_mask
from tablewright.core.rewrite.keys import same

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_NULL_HASH = np.uint64(0x5851F42D4C957F2D)


def hash_rows(columns: Sequence[pa.Array]) -> Vector:
    """A 64-bit hash of each row of `comparable` columns, best in its highest bits."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = ((hashes >> 29 | hashes << 35) ^ _hash_values(column)) * _MIXER
    return hashes


def _hash_values(column: pa.Array) -> Vector:
    if pa.types.is_null(column.type):
        return np.full(len(column), _NULL_HASH)
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    if pa.types.is_integer(column.type) or pa.types.is_temporal(column.type):
        hashes = integers(column).astype(np.uint64)
    else:
        hashes = murmur.hash_ranges(*byte_ranges(column)).astype(np.uint64)
    if column.null_count:
        hashes[null_mask(column)] = _NULL_HASH
    return hashes


class KeyIndex:
    """For each distinct key, the highest number that came with it. Threads may share it."""

    def __init__(self, rows: pa.Table) -> None:
        """The last column holds the numbers, and the others the `comparable` keys."""
        *keys, numbers = map(contiguous, rows.columns)
        hashes = hash_rows(keys)
        order = np.lexsort((-numbers.to_numpy(), hashes))
        keys, hashes = [key.take(order) for key in keys], hashes[order]
        is_repeat = np.concatenate([[False], hashes[1:] == hashes[:-1]])[: len(order)]
        for key in keys:
            is_repeat[1:] &= same(key[1:], key[:-1]).to_numpy(zero_copy_only=False)
        self._keys = [key.filter(pa.array(~is_repeat)) for key in keys]
        self._numbers = numbers.to_numpy()[order[~is_repeat]]
        self._hashes = hashes[~is_repeat]
        bits = (2 * len(self._hashes)).bit_length()
        self._shift = np.uint64(64 - max(bits, 1))
        sizes = np.bincount(
            (self._hashes >> self._shift).astype(np.intp), minlength=2 ** max(bits, 1)
        )
        self._bucket_starts = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)

    def as_rows(self, names: Sequence[str]) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([*self._keys, pa.array(self._numbers)], names)

    def has_number_above(self, columns: Sequence[pa.Array], number: int) -> Vector:
        """For each row, whether its key is there with a number above `number`."""
        hashes = hash_rows(columns)
        buckets = (hashes >> self._shift).astype(np.intp)
        slots, ends = self._bucket_starts[buckets], self._bucket_starts[buckets + 1]
        found = np.zeros(len(hashes), bool)
        rows = np.flatnonzero(slots < ends)
        slots, ends = slots[rows], ends[rows]
        while len(rows):
            likely = (self._hashes[slots] == hashes[rows]) & (self._numbers[slots] > number)
            candidates, at = rows[likely], slots[likely]
            equal = np.ones(len(at), bool)
            for column, key in zip(columns, self._keys, strict=True):
                equal &= same(column.take(candidates), key.take(at)).to_numpy(zero_copy_only=False)
            found[candidates[equal]] = True
            has_more = slots + 1 < ends
            rows, slots, ends = rows[has_more], slots[has_more] + 1, ends[has_more]
        return found
