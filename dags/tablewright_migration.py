"""A release that changes a table's schema, and a job that waits for the release.

The migration is recorded in the table under its id, so running it again changes nothing.
"""

from airflow.sdk import DAG

from tablewright.changes import AddColumn, RenameColumn, UpdateColumn
from tablewright.operators import CompactTableOperator, MigrateSchemaOperator, VerifyTableOperator
from tablewright.sensors import SchemaSensor

TABLE = {"table": "shop.events"}
RELEASE = "2026-03-countries"

with DAG("tablewright_migration", schedule="@once", default_args=TABLE) as release:
    migrate = MigrateSchemaOperator(
        task_id="migrate",
        migration_id=RELEASE,
        changes=[
            UpdateColumn("id", "long"),
            RenameColumn("ts", "event_time"),
            AddColumn("country", "string", doc="ISO code"),
        ],
    )
    migrate >> VerifyTableOperator(task_id="verify", deep=True)

with DAG("tablewright_after_migration", schedule="@daily", default_args=TABLE) as dependent:
    wait = SchemaSensor(task_id="wait_for_release", migration_id=RELEASE, deferrable=True)
    wait >> CompactTableOperator(task_id="sort", sort_order="event_time")
