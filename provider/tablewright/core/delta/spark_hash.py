"""Spark's hash partitioning of text, by which every writer must split a multi-part checkpoint."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

SEED = 42

_Words: TypeAlias = npt.NDArray[np.uint32]


def spark_hash(texts: pa.Array) -> npt.NDArray[np.int32]:
    """Murmur3, except that each trailing byte is sign-extended and mixed in as a whole word."""
    hashes = np.empty(len(texts), np.uint32)
    if not len(texts):
        return hashes.view(np.int32)
    _, offset_buffer, data = texts.cast(pa.large_string()).buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset :][: len(texts) + 1]
    octets, lengths = np.frombuffer(data, np.uint8), np.diff(offsets)
    for length in np.unique(lengths).tolist():
        rows = np.flatnonzero(lengths == length)
        matrix = np.lib.stride_tricks.sliding_window_view(octets, length)[offsets[rows]]
        whole = length - length % 4
        words = np.ascontiguousarray(matrix[:, :whole]).view("<u4")
        trailing = matrix[:, whole:].view(np.int8).astype(np.uint32)
        state: _Words = np.full(len(rows), SEED, np.uint32)
        for word in (*words.T, *trailing.T):
            mixed = _rotated(word * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
            state = _rotated(state ^ mixed, 13) * np.uint32(5) + np.uint32(0xE6546B64)
        state ^= np.uint32(length)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            state = (state ^ (state >> np.uint32(shift))) * np.uint32(factor)
        hashes[rows] = state
    return hashes.view(np.int32)


def _rotated(words: _Words, bits: int) -> _Words:
    return (words << np.uint32(bits)) | (words >> np.uint32(32 - bits))
