"""The example DAGs that wait for a table."""

import runpy

from tablewright import open_table
from tablewright.cli.demo.sample_tables import create_events
from tablewright.core.iceberg.catalogs.sql import SqlCatalog
from tablewright.core.storage.files import Storage
from tests.support.dag_runs import EXAMPLE_DAG, run_dag
from tests.support.iceberg import their_entries
from tests.support.shop import CATALOG


def examples(name):
    return runpy.run_path(str(EXAMPLE_DAG.with_name(name)))


def test_the_migration_example_releases_and_its_dependent_runs(shop):
    rows = shop.event_rows()
    dags = examples("tablewright_migration.py")

    runs = [run_dag(dags[name]) for name in ("release", "dependent")]

    assert [set(run.states.values()) for run in runs] == [{"success"}] * 2
    assert runs[1].xcoms["sort"]["strategy"] == "sort"
    for row in rows:
        row.update(event_time=row.pop("ts"), country=None)
    assert shop.event_rows() == rows


def test_the_upsert_example_applies_the_deletes_and_does_not_wake_itself(shop):
    catalog = SqlCatalog(CATALOG, shop.uri, Storage())
    create_events(catalog, "shop.events", str(shop.folder / "events"))
    table = open_table("shop.events", catalog=CATALOG, catalog_properties={"uri": shop.uri})
    watermark = table.new_data().watermark

    run = run_dag(examples("tablewright_upserts.py")["dag"])

    assert set(run.states.values()) == {"success"}, run.errors
    theirs = shop.catalog.load_table("shop.events")
    assert [entry.data_file.content for entry in their_entries(theirs)] == [0, 0, 0]
    rows = theirs.scan().to_arrow().sort_by("id")
    # Every fourth commit of 600 rows edits a tenth of the commit before it.
    assert list(zip(rows["id"].to_pylist(), rows["status"].to_pylist(), strict=True)) == [
        (n, "edited" if n // 600 % 4 == 2 and n % 10 == 0 else "new") for n in range(24 * 600)
    ]
    assert not table.new_data(watermark).has_new_data
