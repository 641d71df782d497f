"""What every sensor does around its one question to the table."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator, PokeReturnValue

from tablewright.core.table import Table
from tablewright.hooks.failures import skipping_futile_retries
from tablewright.hooks.table import DEFAULT_ICEBERG_CONN_ID, TABLE_FIELDS, TableHook

if TYPE_CHECKING:
    from airflow.sdk import Context


class TableSensor(BaseSensorOperator):
    """A missing table fails the task at once, so that a misspelt name does not wait for days.

    :param table: A name in the catalog, such as `db.events`, or a location.
    :param iceberg_conn_id: The `iceberg` connection of the catalog. A location does not use it.
    :param storage_conn_id: The AWS, Google or Azure connection of the table's files.
    """

    template_fields: Sequence[str] = TABLE_FIELDS

    def __init__(
        self,
        *,
        table: str,
        iceberg_conn_id: str = DEFAULT_ICEBERG_CONN_ID,
        storage_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = table
        self.iceberg_conn_id = iceberg_conn_id
        self.storage_conn_id = storage_conn_id

    @abstractmethod
    def _check(self, table: Table) -> PokeReturnValue: ...

    def poke(self, context: Context) -> PokeReturnValue:
        hook = TableHook(
            iceberg_conn_id=self.iceberg_conn_id,
            storage_conn_id=self.storage_conn_id,
            # A sensor may plan a commit, but never makes one.
            allow_s3_commits=True,
        )
        with skipping_futile_retries():
            return self._check(hook.open_table(self.table))
