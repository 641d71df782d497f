"""The tables that the example DAG expects, written and read by PyIceberg and deltalake."""

from datetime import UTC, datetime, timedelta
from functools import cached_property

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

CATALOG = "iceberg_default"
COMMITS = 5
ROWS_PER_COMMIT = 8
SCHEMA = pa.schema(
    [
        ("id", pa.int32()),
        ("ts", pa.timestamp("us", "UTC")),
        ("region", pa.string()),
        ("legacy", pa.string()),
    ]
)


def batch(commit):
    start = datetime(2026, 3, 1, tzinfo=UTC)
    ids = range(commit * ROWS_PER_COMMIT, (commit + 1) * ROWS_PER_COMMIT)
    rows = [(n, start + timedelta(hours=n), ("eu", "us")[n % 2], f"v{n}") for n in ids]
    return pa.table(list(zip(*rows, strict=True)), schema=SCHEMA)


def by_id(table):
    return table.sort_by("id").to_pylist()


class Shop:
    """Each table is written when it is first named."""

    def __init__(self, folder):
        self.folder = folder
        self.uri = f"sqlite:///{folder}/catalog.db"
        self.catalog = SqlCatalog(CATALOG, uri=self.uri, warehouse=f"file://{folder}")
        self.catalog_flags = ["--catalog", CATALOG, "-c", f"uri={self.uri}"]

    @cached_property
    def events(self):
        """The Iceberg table's name. It is partitioned by region."""
        self.catalog.create_namespace("shop")
        table = self.catalog.create_table("shop.events", SCHEMA)
        with table.update_spec() as spec:
            spec.add_identity("region")
        for commit in range(COMMITS):
            table.append(batch(commit))
        return "shop.events"

    @cached_property
    def orders(self):
        """The Delta table's location."""
        for commit in range(COMMITS):
            write_deltalake(self.folder / "orders", batch(commit), mode="append")
        return str(self.folder / "orders")

    def load_events(self):
        return self.catalog.load_table(self.events)

    def event_rows(self, row_filter="true"):
        return by_id(self.load_events().scan(row_filter).to_arrow())

    def order_rows(self):
        return by_id(DeltaTable(self.orders).to_pyarrow_table())

    def contents(self):
        """Every file's bytes, to show that nothing changed."""
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
