"""Where a workload's table lies, and how every tool is told to write it."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

CATALOG = "bench"
TABLE = "db.lineitem"
CODEC = "zstd"
LEVEL = 3
TARGET_FILE_SIZE = 512 * 2**20

_CHANGED_IN_PLACE = ("catalog.db", "_last_checkpoint")


@dataclass(frozen=True)
class Place:
    """With a `bucket`, which the properties in `store` reach, only the catalog is on disk."""

    folder: str
    bucket: str | None = None
    store: dict = field(default_factory=dict)

    @property
    def live(self):
        return Path(self.folder) / "live"

    @property
    def pristine(self):
        return Path(self.folder) / "pristine"

    @property
    def location(self):
        return f"{self.bucket or self.live}/lineitem"

    @property
    def catalog_properties(self):
        return {"type": "sql", "uri": f"sqlite:///{self.live}/catalog.db", **self.store}

    def refresh(self):
        """Iceberg's paths are absolute, so each fresh copy lies where the table was built."""
        shutil.rmtree(self.live, ignore_errors=True)
        shutil.copytree(self.pristine, self.live, copy_function=_link_or_copy)
        # So that the first tool does not fill the page cache for the next.
        for path in filter(Path.is_file, self.live.rglob("*")):
            path.read_bytes()


def _link_or_copy(source, target):
    (shutil.copy if source.endswith(_CHANGED_IN_PLACE) else os.link)(source, target)
