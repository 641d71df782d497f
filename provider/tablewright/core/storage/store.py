"""What `Storage` needs of one kind of store."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from fsspec import AbstractFileSystem


@dataclass(frozen=True, slots=True)
class StoredFile:
    """`modified_ms` is unset where the store does not say."""

    location: str
    size: int
    modified_ms: int | None


class Store(Protocol):
    """Takes the store's own paths, and raises `OSError`."""

    @property
    def filesystem(self) -> AbstractFileSystem: ...

    def open_output(self, path: str) -> AbstractContextManager[BinaryIO]: ...

    def open_atomic(self, path: str, *, replace: bool) -> AbstractContextManager[BinaryIO]: ...

    def list(self, folder: str, *, recursive: bool) -> Iterator[StoredFile]:
        """The locations are relative to `folder`."""
        ...

    def delete(self, path: str) -> None: ...
