"""Maintain whichever tables of the catalog and of the Delta folder are due."""

from airflow.sdk import DAG

from tablewright.fleet import MaintenanceTaskGroup

DELTA_ROOT = {
    "location": "s3://lake/delta",
    "storage_conn_id": "aws_default",
    # Safe here, since nothing else writes to these tables.
    "allow_s3_commits": True,
}

with DAG("lake_maintenance", doc_md=__doc__, max_active_runs=1):
    MaintenanceTaskGroup(
        policy={
            "catalogs": ["iceberg_default"],
            "delta_roots": [DELTA_ROOT],
            "defaults": {"verify": True},
        }
    )
