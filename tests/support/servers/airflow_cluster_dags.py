"""The DAGs of the Airflow cluster. A run's `conf` names its table."""

import os
import time
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, Asset, AssetWatcher, task

from tablewright.fleet import DistributedCompactionTaskGroup
from tablewright.operators import CompactTableOperator
from tablewright.sensors import NewDataSensor
from tablewright.triggers import NewDataTrigger

TABLE = "{{ dag_run.conf['table'] }}"


def slow_the_disk(context):
    """In a first try, reads under `slow_folder` are slow, and `pid_file` says who is reading."""
    from tablewright.core.storage.files import Storage

    conf, read = context["dag_run"].conf, Storage.read

    def read_slowly(storage, location, *span):
        if conf["slow_folder"] in location:
            Path(conf["pid_file"]).touch()
            with open(conf["pid_file"], "r+") as pid_file:
                pid_file.write(str(os.getpid()))
            time.sleep(conf["seconds_per_read"])
        return read(storage, location, *span)

    if "slow_folder" in conf and context["ti"].try_number == 1:
        Storage.read = read_slowly


def watched(name):
    trigger = NewDataTrigger(table="shop.events", poke_interval=1)
    return Asset(name, watchers=[AssetWatcher(name=name, trigger=trigger)])


with DAG("scale_out"):
    DistributedCompactionTaskGroup(
        table=TABLE,
        max_parts=2,
        rewrite_args={
            "retries": 1,
            "retry_delay": timedelta(0),
            "on_execute_callback": slow_the_disk,
        },
    )

with DAG("compact", default_args={"table": TABLE, "on_execute_callback": slow_the_disk}):
    CompactTableOperator(task_id="compact", max_workers=1, rewrite_job_order="files-asc")

with DAG("deadline", default_args={"table": TABLE, "on_execute_callback": slow_the_disk}):
    CompactTableOperator(
        task_id="compact",
        max_workers=1,
        rewrite_job_order="files-asc",
        partial_progress=True,
        partial_progress_max_commits=1,
        execution_timeout=timedelta(seconds=32),
    )

with DAG("sensor"):
    NewDataSensor(task_id="wait", table=TABLE, poke_interval=1)

# The two assets have equal triggers, so Airflow runs one for both.
with DAG("consumer", schedule=watched("events") & watched("events_too")):

    @task
    def consume(triggering_asset_events):
        return [event.extra["payload"] for event in triggering_asset_events[watched("events")]]

    consume()
