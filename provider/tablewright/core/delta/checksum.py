"""The version checksum file, which can reveal a log file that was cut between lines."""

from __future__ import annotations

import msgspec

from tablewright.core.delta.table import DeltaTable
from tablewright.core.errors import CorruptTableError, MissingFileError
from tablewright.core.storage.locations import join


class _Checksum(msgspec.Struct, rename="camel"):
    num_files: int


def require_all_files(table: DeltaTable, version: int, found: int) -> None:
    """The checksum is optional, so one that is absent or torn says nothing."""
    location = join(table.log_folder, f"{version:020}.crc")
    try:
        stated = msgspec.json.decode(table.storage.read(location), type=_Checksum).num_files
    except (MissingFileError, msgspec.DecodeError, UnicodeError, RecursionError):
        return
    if found < stated:
        raise CorruptTableError(
            f"Version {version} has {stated:,} files by {location}, but the log lists {found:,}, "
            "so a log file may be incomplete; restore it first."
        )
