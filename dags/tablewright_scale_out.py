"""Compact one large table on many workers."""

from airflow.sdk import DAG

from tablewright.fleet import DistributedCompactionTaskGroup

with DAG("tablewright_scale_out", schedule="@weekly", max_active_runs=1) as dag:
    DistributedCompactionTaskGroup(
        table="shop.events",
        sort_order="zorder(id, ts)",
        max_file_group_size="10GB",
        max_parts=64,
        rewrite_args={"retries": 2},
    )
