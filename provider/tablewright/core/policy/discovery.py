"""Finding the tables that a policy's sources and patterns name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol

from tablewright.core import formats
from tablewright.core.control import RunControl
from tablewright.core.delta.log import LOG_FOLDER
from tablewright.core.errors import TableNotFoundError, naming_table
from tablewright.core.iceberg.catalogs.catalog import Catalog
from tablewright.core.policy.model import CatalogSource, DeltaRoot, Source
from tablewright.core.rewrite.threads import map_ahead, thread_pool
from tablewright.core.storage.files import Storage
from tablewright.core.storage.locations import join
from tablewright.core.table import Table

_LISTED_AHEAD = 8


class Access(Protocol):
    """Turns a source's names into connections. It is asked on the run's own thread."""

    def catalog(self, source: CatalogSource) -> Catalog: ...

    def storage(self, source: DeltaRoot) -> Storage: ...


@dataclass(frozen=True)
class CatalogTables:
    source: CatalogSource
    catalog: Catalog

    def names(self, control: RunControl) -> Iterator[str]:
        """Only the namespaces that a pattern can reach are listed."""
        fixed = (re.split(r"[*?\[]", pattern)[0] for pattern in self.source.tables)
        namespaces = {start.rpartition(".")[0] for start in fixed}
        for namespace in [""] if "" in namespaces else sorted(namespaces):
            control.check()
            yield from self.catalog.list(namespace)

    def open(self, name: str) -> Table:
        with naming_table(name):
            return Table(name, formats.open_name(self.catalog, name))


@dataclass(frozen=True)
class DeltaTables:
    source: DeltaRoot
    storage: Storage

    def names(self, control: RunControl) -> Iterator[str]:
        """Paths below the root, and the empty one if it is a table itself."""
        level = [""]
        with thread_pool(_LISTED_AHEAD) as pool:
            for _ in range(self.source.max_depth + 1):
                below = []
                listings = map_ahead(pool, self._folders, level, _LISTED_AHEAD)
                for name, folders in zip(level, listings, strict=True):
                    control.check()
                    if LOG_FOLDER in folders:
                        yield name
                    elif not name and not folders:
                        raise TableNotFoundError("There is no folder here that could hold a table.")
                    else:
                        visible = (each for each in folders if not each.startswith(("_", ".")))
                        below += [f"{name}/{each}".lstrip("/") for each in visible]
                level = below

    def open(self, name: str) -> Table:
        location = label_of(self.source, name)
        with naming_table(location):
            return Table(location, formats.open_location(location, self.storage))

    def _folders(self, name: str) -> Sequence[str]:
        return self.storage.folder_names(label_of(self.source, name))


def connect(source: Source, access: Access) -> CatalogTables | DeltaTables:
    if isinstance(source, CatalogSource):
        return CatalogTables(source, access.catalog(source))
    return DeltaTables(source, access.storage(source))


def discover(tables: CatalogTables | DeltaTables, control: RunControl) -> list[str]:
    source = tables.source
    return sorted(
        name
        for name in set(tables.names(control))
        if matches(source.tables, name)
        and not matches(source.exclude, name, label_of(source, name))
    )


def label_of(source: Source, name: str = "") -> str:
    """A name that no table of another source has: `catalog.db.table`, or the location."""
    if isinstance(source, CatalogSource):
        return f"{source.name}.{name}" if name else source.name
    return join(source.location, name).rstrip("/")


def matches(patterns: Iterable[str], *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)
