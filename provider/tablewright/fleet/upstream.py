"""How the tasks around a mapped one depend on each other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

if TYPE_CHECKING:
    from airflow.sdk import Context


def max_map_length() -> int:
    """A task that returns more items to map over fails."""
    return conf.getint("core", "max_map_length", fallback=1024)


def output_of(task_id: str, context: Context) -> Any:
    """The task's return value. Without one, this task is skipped or fails as that one did."""
    ti = context["ti"]
    if (output := ti.xcom_pull(task_ids=task_id)) is not None:
        return output
    states = ti.get_task_states(ti.dag_id, task_ids=[task_id], run_ids=[ti.run_id])
    if states.get(ti.run_id, {}).get(task_id) == "skipped":
        raise AirflowSkipException(f"The task {task_id} was skipped.")
    raise AirflowFailException(f"The task {task_id} did not succeed; its log says why.")
