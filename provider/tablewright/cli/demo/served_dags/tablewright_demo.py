"""One policy over the sample tables. Its budget leaves some for later: trigger it again."""

from airflow.sdk import DAG

from tablewright.fleet import MaintenanceTaskGroup

with DAG("tablewright_demo", schedule="@once", is_paused_upon_creation=False, doc_md=__doc__):
    MaintenanceTaskGroup(
        policy={
            "max_bytes": "700KB",
            "catalogs": ["demo"],
            "delta_roots": ["{{ var.value.delta_root }}"],
            "defaults": {"verify": True},
        }
    )
