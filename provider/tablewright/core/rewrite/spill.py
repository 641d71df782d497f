"""Rows on local disk, for work that is larger than memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from tablewright.core.errors import StorageError


class SpillFile:
    """Blocks are written, then read in any order. The file has no name, so a kill leaves none."""

    def __init__(self, schema: pa.Schema, directory: str | None) -> None:
        self._directory = directory
        self._schema = schema
        self._extents: list[tuple[int, int, int]] = []
        with naming_directory(self._directory):
            self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115

    def __len__(self) -> int:
        return len(self._extents)

    def append(self, block: pa.RecordBatch) -> None:
        message = block.serialize()
        compressed = pa.compress(message, "lz4")
        with naming_directory(self._directory):
            self._extents.append((self._file.tell(), compressed.size, message.size))
            self._file.write(compressed)

    def read(self, index: int) -> pa.RecordBatch:
        offset, length, decoded_length = self._extents[index]
        with naming_directory(self._directory):
            self._file.seek(offset)
            message = pa.decompress(self._file.read(length), decoded_length, "lz4")
        return pa.ipc.read_record_batch(message, self._schema)

    def close(self) -> None:
        with naming_directory(self._directory):
            self._file.close()


@contextmanager
def naming_directory(directory: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot spill to {directory or tempfile.gettempdir()}: {error.strerror}; "
            "set spill_directory to a folder with room."
        ) from error
