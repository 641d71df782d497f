"""Fold a stream's upserts into the data files of its table, while the stream goes on writing.

New data starts a run. The compaction is not new data, so it never starts another.
"""

from airflow.sdk import DAG, Asset, AssetWatcher, chain

from tablewright.operators import CompactTableOperator, RewriteManifestsOperator
from tablewright.sensors import CompactionNeededSensor
from tablewright.triggers import NewDataTrigger

TABLE = "shop.events"

watcher = AssetWatcher(name="new_events", trigger=NewDataTrigger(table=TABLE, poke_interval=900))

with DAG(
    "tablewright_upserts",
    schedule=Asset(TABLE, watchers=[watcher]),
    max_active_runs=1,
    # A file is rewritten once three delete files apply to it, whatever its size.
    default_args={"table": TABLE, "delete_file_threshold": 3},
) as dag:
    chain(
        CompactionNeededSensor(task_id="needs_compaction", timeout=0, soft_fail=True),
        CompactTableOperator(task_id="compact", partial_progress=True, retries=2),
        RewriteManifestsOperator(task_id="drop_spent_deletes"),
    )
