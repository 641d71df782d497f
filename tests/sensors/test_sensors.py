from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowFailException
from deltalake import DeltaTable, write_deltalake
from pyiceberg.transforms import DayTransform
from pyiceberg.types import LongType, StringType

from tablewright.changes import AddColumn
from tablewright.operators import CompactTableOperator, MigrateSchemaOperator
from tablewright.sensors import (
    CheckpointSensor,
    CompactionNeededSensor,
    PartitionSpecSensor,
    SchemaSensor,
)
from tests.support.shop import COMMITS, batch
from tests.support.signatures import own_defaults


def poke(sensor, **arguments):
    return sensor(task_id="wait", **arguments).poke({})


def test_schema_sensor_waits_for_columns_and_their_types(shop):
    wanted = {"table": shop.events, "columns": {"id": "bigint", "note": None}}
    assert not poke(SchemaSensor, **wanted)

    shop.load_events().update_schema().add_column("note", StringType()).commit()
    assert not poke(SchemaSensor, **wanted)
    assert poke(SchemaSensor, table=shop.events, columns=["id", "note"])

    shop.load_events().update_schema().update_column("id", LongType()).commit()
    assert poke(SchemaSensor, **wanted)


@pytest.mark.parametrize("table", ["events", "orders"])
def test_schema_sensor_waits_for_a_migration(shop, table):
    wanted = {"table": getattr(shop, table), "migration_id": "add-note"}
    assert not poke(SchemaSensor, **wanted)

    MigrateSchemaOperator(task_id="m", changes=[AddColumn("note", "string")], **wanted).execute({})

    assert poke(SchemaSensor, **wanted)
    assert not poke(SchemaSensor, columns=["absent"], **wanted)


def test_partition_spec_sensor_waits_for_the_whole_spec(shop):
    assert not poke(PartitionSpecSensor, table=shop.events, fields=["region", "day(ts)"])

    shop.load_events().update_spec().add_field("ts", DayTransform(), "ts_day").commit()

    assert poke(PartitionSpecSensor, table=shop.events, fields=["region", "day(ts)"])
    assert not poke(PartitionSpecSensor, table=shop.events, fields=["region"])


@pytest.mark.parametrize("table", ["events", "orders"])
def test_compaction_sensor_agrees_with_the_operator(shop, table):
    table = getattr(shop, table)
    before = shop.contents()
    assert not poke(CompactionNeededSensor, table=table, min_input_files=COMMITS + 1)
    needed = poke(CompactionNeededSensor, table=table)
    assert needed
    assert shop.contents() == before

    result = CompactTableOperator(task_id="compact", table=table).execute({})

    assert result["rewritten_data_files"] == needed.xcom_value["rewritten_data_files"]
    assert not poke(CompactionNeededSensor, table=table)


def test_compaction_sensor_has_the_defaults_of_the_operator():
    defaults = own_defaults(CompactionNeededSensor)
    del defaults["deferrable"]

    assert defaults.items() < own_defaults(CompactTableOperator).items()


def test_checkpoint_sensor_waits_for_a_complete_checkpoint_at_or_after_a_version(shop):
    assert not poke(CheckpointSensor, table=shop.orders)

    DeltaTable(shop.orders).create_checkpoint()
    write_deltalake(shop.orders, batch(COMMITS), mode="append")
    one_of_two = f"_delta_log/{COMMITS:020}.checkpoint.{1:010}.{2:010}.parquet"
    Path(shop.orders, one_of_two).write_bytes(b"")

    reached = poke(CheckpointSensor, table=shop.orders, version=str(COMMITS - 1))
    assert (reached.is_done, reached.xcom_value) == (True, COMMITS - 1)
    assert poke(CheckpointSensor, table=shop.orders, version=1)
    assert not poke(CheckpointSensor, table=shop.orders, version=COMMITS)


@pytest.mark.parametrize(
    ("sensor", "arguments", "message"),
    [
        (SchemaSensor, {}, "needs columns or a migration_id"),
        (SchemaSensor, {"columns": []}, "columns must name at least one column"),
        (SchemaSensor, {"columns": {"later": "strng"}}, "strng"),
        (SchemaSensor, {"columns": ["id"], "table": "shop.absent"}, "no such table"),
        (CheckpointSensor, {"version": "latest"}, "version must be a whole number"),
        (PartitionSpecSensor, {"fields": ["region"]}, "Delta table, whose partitioning is fixed"),
    ],
)
def test_a_wait_that_could_never_end_fails_at_once(shop, sensor, arguments, message):
    with pytest.raises(AirflowFailException, match=message):
        poke(sensor, **{"table": shop.orders, **arguments})
