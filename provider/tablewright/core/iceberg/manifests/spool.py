"""Encoded entries that wait to be written in partition order, on disk if there are many."""

from __future__ import annotations

import array
import tempfile
from collections.abc import Hashable, Iterator
from typing import Any

from tablewright.core.iceberg.content_files import comparable_partition
from tablewright.core.iceberg.manifests.encoder import EncodedEntry
from tablewright.core.iceberg.manifests.entries import Status
from tablewright.core.iceberg.specs import Partition
from tablewright.core.quantities import MIB
from tablewright.core.rewrite.spill import naming_directory
from tablewright.core.rewrite.statistics import total_order

_IN_MEMORY = 128 * MIB


class EntrySpool:
    """For the `EXISTING` entries of one spec."""

    def __init__(self, directory: str | None) -> None:
        self._directory = directory
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=directory)  # noqa: SIM115
        self._size = 0
        self._partitions: dict[Hashable, tuple[Partition, array.array[int]]] = {}

    def extend(self, entries: list[EncodedEntry]) -> None:
        with naming_directory(self._directory):
            self._file.write(b"".join(entry.data for entry in entries))
        for data, _, partition, record_count, sequence_number in entries:
            key = comparable_partition(partition)
            if key not in self._partitions:
                self._partitions[key] = (partition, array.array("q"))
            self._partitions[key][1].extend(
                (self._size, len(data), record_count, sequence_number or 0)
            )
            self._size += len(data)

    def in_partition_order(self) -> Iterator[EncodedEntry]:
        with naming_directory(self._directory):
            yield from self._sorted_entries()

    def close(self) -> None:
        with naming_directory(self._directory):
            self._file.close()

    def _sorted_entries(self) -> Iterator[EncodedEntry]:
        for partition, numbers in sorted(self._partitions.values(), key=lambda p: _order(p[0])):
            for at in range(0, len(numbers), 4):
                offset, length, record_count, sequence_number = numbers[at : at + 4]
                self._file.seek(offset)
                data = self._file.read(length)
                yield EncodedEntry(data, Status.EXISTING, partition, record_count, sequence_number)


def _order(partition: Partition) -> list[tuple[int, Any]]:
    """Nulls first, and NaN last."""
    return [
        (0, 0) if value is None else (1, total_order(value)) if value == value else (2, 0)
        for value in partition
    ]
