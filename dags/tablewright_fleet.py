"""Every night, maintain whichever tables of the lakehouse are due, by one policy."""

from datetime import timedelta

from airflow.sdk import DAG

from tablewright.fleet import MaintenanceTaskGroup

with DAG("tablewright_fleet", schedule="0 2 * * *", max_active_runs=1) as dag:
    MaintenanceTaskGroup(
        policy="lakehouse.yaml",
        maintain_args={"execution_timeout": timedelta(hours=2), "max_active_tis_per_dag": 8},
    )
