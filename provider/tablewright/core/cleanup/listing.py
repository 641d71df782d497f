"""Walking a table's folder for files that nothing keeps."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from tablewright.core.cleanup.guards import (
    DELTA_LOG,
    hidden_part,
    is_iceberg_metadata,
    is_older,
    shared_location,
)
from tablewright.core.cleanup.report import UnusedFile
from tablewright.core.cleanup.sweep import Sweep
from tablewright.core.storage.locations import join
from tablewright.core.storage.store import StoredFile


@dataclass
class Listing:
    """The caller must see that `iceberg_metadata` belongs to no other table."""

    files: int = 0
    bytes: int = 0
    iceberg_metadata: list[StoredFile] = field(default_factory=list)


def propose_old_files(
    sweep: Sweep,
    location: str,
    cutoff_ms: int,
    visible_folders: Collection[str],
    kind_of: Callable[[str], str | None],
) -> Listing:
    """`kind_of` takes a path relative to `location`, and returns nothing for a file to leave."""
    listing, prefix = Listing(), join(location, "")
    for file in sweep.storage.list(location, recursive=True):
        sweep.control.check()
        relative = file.location.removeprefix(prefix)
        if hidden := hidden_part(relative, visible_folders):
            if hidden == DELTA_LOG and not relative.startswith(DELTA_LOG):
                raise shared_location(file.location)
            continue
        listing.files += 1
        listing.bytes += file.size
        if is_iceberg_metadata(relative):
            listing.iceberg_metadata.append(file)
        if is_older(file.modified_ms, cutoff_ms) and (kind := kind_of(relative)):
            sweep.propose_listed(UnusedFile(file.location, kind, file.size))
    return listing
