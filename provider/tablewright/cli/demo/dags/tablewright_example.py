"""Migrate, repartition and compact an Iceberg table, and compact and checkpoint a Delta table.

Every task is safe to repeat: a second run changes nothing. `tablewright demo` runs this DAG.
"""

from airflow.sdk import DAG, chain

from tablewright.changes import AddColumn, DeleteColumn, MoveAfter, RenameColumn, UpdateColumn
from tablewright.operators import (
    CompactTableOperator,
    CreateCheckpointOperator,
    EvolvePartitionSpecOperator,
    MigrateSchemaOperator,
)
from tablewright.sensors import (
    CheckpointSensor,
    CompactionNeededSensor,
    PartitionSpecSensor,
    SchemaSensor,
)

EVENTS = "{{ params.iceberg_table }}"
ORDERS = "{{ params.delta_table }}"
SPEC = ["day(event_time)", "bucket(2, id)"]

with DAG(
    "tablewright_example",
    doc_md=__doc__,
    params={"iceberg_table": "shop.events", "delta_table": "/data/orders", "catalog": "lake"},
    default_args={"iceberg_conn_id": "{{ params.catalog }}"},
    tags=["tablewright"],
) as dag:
    chain(
        MigrateSchemaOperator(
            task_id="migrate_events",
            table=EVENTS,
            changes=[
                UpdateColumn("id", "long"),
                RenameColumn("ts", "event_time"),
                AddColumn("country", "string", doc="ISO code"),
                MoveAfter("country", "region"),
                DeleteColumn("legacy"),
            ],
        ),
        SchemaSensor(
            task_id="wait_for_columns", table=EVENTS, columns={"id": "long", "country": "string"}
        ),
        EvolvePartitionSpecOperator(task_id="repartition_events", table=EVENTS, fields=SPEC),
        PartitionSpecSensor(task_id="wait_for_spec", table=EVENTS, fields=SPEC),
        # Looks once, and skips the compaction if it would find nothing to do.
        CompactionNeededSensor(task_id="needs_compaction", table=EVENTS, timeout=0, soft_fail=True),
        CompactTableOperator(task_id="compact_events", table=EVENTS),
    )

    chain(
        CompactTableOperator(task_id="compact_orders", table=ORDERS),
        CreateCheckpointOperator(task_id="checkpoint_orders", table=ORDERS),
        CheckpointSensor(
            task_id="wait_for_checkpoint",
            table=ORDERS,
            version="{{ ti.xcom_pull('checkpoint_orders')['version'] }}",
        ),
    )
