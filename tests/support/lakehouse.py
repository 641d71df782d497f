"""A few tables in both formats, and a policy over them."""

from deltalake import DeltaTable, write_deltalake

from tests.support.shop import CATALOG, SCHEMA, batch, by_id


class Lakehouse:
    """`shop.busy` has six small files, `shop.calm` one, and `raw/clicks` twelve."""

    def __init__(self, shop):
        self.shop = shop
        self.root = shop.folder / "delta"
        shop.catalog.create_namespace("shop")
        self.add_iceberg("busy", 6)
        self.add_iceberg("calm", 1)
        self.add_delta("raw/clicks", 12)

    def add_iceberg(self, name, commits):
        table = self.shop.catalog.create_table(f"shop.{name}", SCHEMA)
        for commit in range(commits):
            table.append(batch(commit))

    def add_delta(self, path, commits):
        for commit in range(commits):
            write_deltalake(self.root / path, batch(commit), mode="append")

    def policy(self, **keys):
        return {"catalogs": [CATALOG], "delta_roots": [str(self.root)], **keys}

    def rows(self):
        busy = self.shop.catalog.load_table("shop.busy").scan().to_arrow()
        return by_id(busy), by_id(DeltaTable(self.root / "raw/clicks").to_pyarrow_table())

    def short(self, label):
        return label.removeprefix(f"{CATALOG}.").removeprefix(f"{self.root}/")
