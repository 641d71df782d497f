"""Copies of the public Iceberg tables, whose metadata holds the paths of other machines."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import StaticTable
from pyiceberg.table.metadata import TableMetadataUtil

from tablewright.core.errors import StorageError
from tablewright.core.iceberg.catalogs.sql import SqlCatalog
from tablewright.core.iceberg.table import IcebergTable
from tablewright.core.storage.files import Storage


def iceberg_entries():
    """The index's entries as test parameters; without the corpus, one that its fixture skips."""
    folder = os.environ.get("TABLEWRIGHT_CORPUS")
    if not folder:
        return [pytest.param(None, id="corpus")]
    tables = json.loads(Path(folder, "index.json").read_text())["tables"]
    return [pytest.param(t, id=t["name"]) for t in tables if t["format"] == "iceberg"]


class CorpusTable:
    def __init__(self, corpus, entry, folder):
        self.root = folder / "table"
        shutil.copytree(corpus / entry["path"], self.root, copy_function=shutil.copyfile)
        for path in (self.root, *self.root.rglob("*")):
            path.chmod(0o755)
        self._prefixes = sorted(entry["path_prefixes"], key=len, reverse=True)
        real_path = self.real_path

        class MappedStorage(Storage):
            def resolve(self, location):
                return super().resolve(real_path(location))

        class MappedIO(PyArrowFileIO):
            def new_input(self, location):
                return super().new_input(real_path(location))

        self._io = MappedIO()
        catalog = SqlCatalog("corpus", f"sqlite:///{folder}/catalog.db", MappedStorage())
        catalog.register("db.t", f"{entry['location'].rstrip('/')}/{entry['metadata_file']}")
        self.ours = IcebergTable.open(catalog, "db.t")

    def real_path(self, location):
        if location.startswith(str(self.root)):
            return location
        prefix = next((each for each in self._prefixes if location.startswith(each)), None)
        if prefix is None:
            raise StorageError(f"{location} is not part of the copied table.")
        return f"{self.root}/{location.removeprefix(prefix).lstrip('/')}"

    @property
    def theirs(self):
        return self.theirs_at(None)

    def theirs_at(self, snapshot):
        """With that snapshot as the current one, in the schema that it was written under."""
        location = self.ours.refresh().file_location
        data = Path(self.real_path(location)).read_bytes()
        document = json.loads(gzip.decompress(data) if ".gz." in location else data)
        # PyIceberg refuses a whole table for one old snapshot that lists its manifests inline.
        document["snapshots"] = [s for s in document.get("snapshots", ()) if "manifests" not in s]
        if snapshot:
            document["current-snapshot-id"] = snapshot["snapshot-id"]
            document["refs"] = {"main": {"snapshot-id": snapshot["snapshot-id"], "type": "branch"}}
            if "schema-id" in snapshot:
                document["current-schema-id"] = snapshot["schema-id"]
        metadata = TableMetadataUtil.parse_obj(document)
        return StaticTable(("db", "t"), metadata, location, self._io, None)
