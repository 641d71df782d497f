"""One table of orders by region, in either format, as another engine writes and reads it."""

import deltalake
import pyarrow as pa

from tablewright import open_table
from tests.support import delta
from tests.support.iceberg import ORDERS, Lake


class IcebergCase:
    def __init__(self, folder):
        self.folder = folder
        self.lake = Lake(folder, partition_by=["region"])
        self.append, self.rows = self.lake.append, self.lake.rows

    def open(self):
        return open_table("db.t", catalog="test", catalog_properties={"uri": self.lake.uri})

    def delete(self, condition):
        self.lake.theirs.delete(condition)

    def commits(self):
        return len(self.lake.theirs.snapshots())


class DeltaCase:
    def __init__(self, folder):
        self.folder = folder

    def open(self):
        return open_table(self.folder)

    def append(self, *rows):
        batch = pa.table(list(zip(*rows, strict=True)), schema=ORDERS)
        deltalake.write_deltalake(self.folder, batch, mode="append", partition_by=["region"])

    def rows(self):
        return sorted((r["id"], r["region"], r["note"]) for r in delta.read_rows(self.folder))

    def delete(self, condition):
        deltalake.DeltaTable(self.folder).delete(condition)

    def commits(self):
        return delta.latest_version(self.folder) + 1
