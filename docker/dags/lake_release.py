"""Migrate shop.events, partition it by day, and rewrite its files into the new layout."""

from airflow.sdk import DAG, chain

from tablewright.changes import AddColumn, DeleteColumn, RenameColumn, UpdateColumn
from tablewright.operators import (
    CompactTableOperator,
    EvolvePartitionSpecOperator,
    MigrateSchemaOperator,
    VerifyTableOperator,
)

with DAG("lake_release", doc_md=__doc__, default_args={"table": "shop.events"}):
    chain(
        MigrateSchemaOperator(
            task_id="migrate",
            changes=[
                UpdateColumn("id", "long"),
                RenameColumn("ts", "event_time"),
                AddColumn("country", "string", doc="ISO code"),
                DeleteColumn("legacy"),
            ],
        ),
        EvolvePartitionSpecOperator(task_id="repartition", fields=["day(event_time)"]),
        CompactTableOperator(task_id="compact"),
        VerifyTableOperator(task_id="verify", deep=True),
    )
