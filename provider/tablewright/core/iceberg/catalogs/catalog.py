"""What every catalog offers."""

from __future__ import annotations

from typing import Protocol

from tablewright.core.iceberg.metadata import TableMetadata
from tablewright.core.iceberg.updates import Commit
from tablewright.core.storage.files import Storage


class Catalog(Protocol):
    def load(self, table: str) -> TableMetadata:
        """The current metadata, never cached. Raises `TableNotFoundError`."""
        ...

    def storage(self, table: str) -> Storage:
        """Access to the files of a table that was loaded."""
        ...

    def check_committable(self, table: str) -> None:
        """Refuse, before any file is written, a table that `commit` could not change safely."""
        ...

    def commit(self, table: str, base: TableMetadata, commit: Commit) -> TableMetadata:
        """Apply a commit that was prepared on `base`, atomically and at most once.

        Raises `LostRaceError` if another writer came first, and `CommitUnknownError` if the
        commit may have landed. Any other `TablewrightError` means that it did not.
        """
        ...
