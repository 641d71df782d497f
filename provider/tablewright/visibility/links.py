"""The button on a task that leads to the health page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow.sdk import BaseOperatorLink

from tablewright.visibility.paths import framed_page_path

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator
    from airflow.sdk.types import TaskInstanceKey


class TableHealthLink(BaseOperatorLink):
    """To the task's table, or to all tables if it has several."""

    name = "Table health"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        return framed_page_path(getattr(operator, "_table_label", None))
