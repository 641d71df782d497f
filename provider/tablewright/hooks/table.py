"""Opens tables with Airflow's connections."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from tablewright.core.errors import InvalidArgumentError, UnsupportedFeatureError, naming_table
from tablewright.core.table import Table, open_in_catalog

if TYPE_CHECKING:
    from tablewright.core.iceberg.catalogs.catalog import Catalog

DEFAULT_ICEBERG_CONN_ID = "iceberg_default"
TABLE_FIELDS = ("table", "iceberg_conn_id", "storage_conn_id")


class TableHook(BaseHook):
    """Opens Iceberg and Delta tables.

    It registers no connection type: `iceberg` belongs to the official Iceberg provider.

    :param iceberg_conn_id: The `iceberg` connection of the catalog. A location does not use it.
    :param storage_conn_id: The connection of an object store. Only local paths are supported.
    """

    def __init__(
        self,
        *,
        iceberg_conn_id: str = DEFAULT_ICEBERG_CONN_ID,
        storage_conn_id: str | None = None,
    ) -> None:
        super().__init__()
        self.iceberg_conn_id = iceberg_conn_id
        self.storage_conn_id = storage_conn_id

    def open_table(self, table: str | os.PathLike[str]) -> Table:
        """Open a table by its name in the catalog (`db.events`) or by its location."""
        if self.storage_conn_id:
            with naming_table(str(table)):
                raise UnsupportedFeatureError(
                    "storage_conn_id is not supported, since tables must be on a local or "
                    "mounted disk; leave it unset."
                )
        return open_in_catalog(table, self._load_catalog)

    def _load_catalog(self) -> Catalog:
        from tablewright.core.iceberg.catalogs.configure import load_catalog

        # The worker's own .pyiceberg.yaml must not redirect a task to another catalog.
        return load_catalog(self.iceberg_conn_id, self._catalog_properties(), ambient=False)

    def _catalog_properties(self) -> dict[str, str]:
        """The connection, read as the official provider reads it."""
        try:
            connection = self.get_connection(self.iceberg_conn_id)
        except AirflowNotFoundException:
            # Airflow says the same when a secrets backend is down, so retries stay on.
            raise AirflowNotFoundException(
                f"The connection '{self.iceberg_conn_id}' is not defined; create it with the "
                "type iceberg, or name another in iceberg_conn_id."
            ) from None
        if connection.conn_type and connection.conn_type != "iceberg":
            raise InvalidArgumentError(
                f"The connection '{self.iceberg_conn_id}' has the type {connection.conn_type}; "
                "iceberg_conn_id needs one of the type iceberg."
            )
        properties = {"type": "rest", **_as_text(connection.extra_dejson)}
        if connection.host:
            properties["uri"] = connection.host.rstrip("/")
        if properties["type"] == "rest" and connection.login and connection.password:
            properties["credential"] = f"{connection.login}:{connection.password}"
        return properties


def _as_text(extra: dict[str, Any]) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in extra.items()
        if value is not None
    }
