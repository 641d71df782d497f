"""The main job from end to end, on tables that PyIceberg and deltalake write and read."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
from airflow.sdk import DAG
from deltalake import DeltaTable, write_deltalake
from pyiceberg.types import LongType

from tablewright.changes import RenameColumn, UpdateColumn
from tablewright.operators import (
    CompactTableOperator,
    EvolvePartitionSpecOperator,
    MigrateSchemaOperator,
)
from tests.support.dag_runs import example_dag, run_dag
from tests.support.shop import CATALOG, COMMITS, batch

SECOND_DAY = datetime(2026, 3, 2, tzinfo=UTC)


def run_example(shop):
    tables = {"iceberg_table": shop.events, "delta_table": shop.orders}
    return run_dag(example_dag(), catalog=CATALOG, **tables)


def test_other_engines_read_the_maintained_tables_and_go_on_writing(shop):
    shop.load_events().delete("id = 3")
    DeltaTable(shop.orders).delete("id = 3")
    planned_from = shop.load_events().current_snapshot().sequence_number
    events = [
        {"id": row["id"], "event_time": row["ts"], "region": row["region"], "country": None}
        for row in shop.event_rows()
    ]
    orders = shop.order_rows()

    run = run_example(shop)

    assert set(run.states.values()) == {"success"}, run.errors
    table = shop.load_events()
    assert table.schema().column_names == ["id", "event_time", "region", "country"]
    assert str(table.schema().find_type("id")) == "long"
    assert [str(field.transform) for field in table.spec().fields] == ["day", "bucket[2]"]
    assert "tablewright.migration.tablewright_example.migrate_events" in table.properties
    assert shop.event_rows() == events
    assert shop.event_rows("id = 30") == [row for row in events if row["id"] == 30]
    assert shop.event_rows(f"event_time >= '{SECOND_DAY.isoformat()}'") == [
        row for row in events if row["event_time"] >= SECOND_DAY
    ]
    live = [
        (entry.data_file.spec_id, entry.sequence_number, entry.file_sequence_number)
        for manifest in table.current_snapshot().manifests(table.io)
        for entry in manifest.fetch_manifest_entry(table.io)
    ]
    assert len(live) == run.xcoms["compact_events"]["added_data_files"]
    assert set(live) == {(table.spec().spec_id, planned_from, planned_from + 1)}
    late = {"id": 2**40, "event_time": SECOND_DAY, "region": "eu", "country": "PT"}
    table.append(pa.Table.from_pylist([late], table.schema().as_arrow()))
    assert shop.event_rows() == [*events, late]

    assert run.xcoms["wait_for_checkpoint"] == DeltaTable(shop.orders).version()
    for commit in sorted(Path(shop.orders, "_delta_log").glob("*.json"))[:-1]:
        commit.unlink()
    assert shop.order_rows() == orders
    assert len(DeltaTable(shop.orders).file_uris()) == 1
    write_deltalake(shop.orders, batch(COMMITS), mode="append")
    assert shop.order_rows() == [*orders, *batch(COMMITS).to_pylist()]


def test_a_second_run_changes_nothing(shop):
    assert set(run_example(shop).states.values()) == {"success"}
    before = shop.contents()

    run = run_example(shop)

    assert shop.contents() == before
    assert run.xcoms["migrate_events"]["already_applied"]
    assert {task: state for task, state in run.states.items() if state != "success"} == {
        "needs_compaction": "skipped",
        "compact_events": "skipped",
    }


def test_a_mistake_fails_once_with_one_sentence_and_changes_nothing(shop):
    shop.load_events().update_schema().update_column("id", LongType()).commit()
    with DAG("mistakes", default_args={"retries": 2, "retry_delay": timedelta(0)}) as dag:
        CompactTableOperator(task_id="missing_table", table="shop.event")
        MigrateSchemaOperator(
            task_id="unknown_column", table=shop.events, changes=[RenameColumn("regoin", "area")]
        )
        MigrateSchemaOperator(
            task_id="narrowing", table=shop.events, changes=[UpdateColumn("id", "int")]
        )
        EvolvePartitionSpecOperator(task_id="bad_transform", table=shop.events, fields=["week(ts)"])
    before = shop.contents()

    run = run_dag(dag)

    assert set(run.states.values()) == {"failed"}
    assert set(run.tries.values()) == {1}
    for task, cause in {
        "missing_table": r"shop\.event: There is no such table .*did you mean 'shop\.events'",
        "unknown_column": r"shop\.events: .*'regoin' .*did you mean 'region'",
        "narrowing": r"shop\.events: Cannot change 'id' from long to int",
        "bad_transform": r"shop\.events: Unknown transform 'week': use one of .*day",
    }.items():
        assert re.fullmatch(rf"{cause}[^.\n]*\.", run.errors[task])
    assert shop.contents() == before
