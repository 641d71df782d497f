"""Opens tables with Airflow's connections."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from tablewright.core.errors import InvalidArgumentError
from tablewright.core.options.base import parse_named
from tablewright.core.quantities import parse_flag
from tablewright.core.storage.redaction import secrets_in
from tablewright.core.table import Table, open_in_catalog

if TYPE_CHECKING:
    from tablewright.core.iceberg.catalogs.catalog import Catalog
    from tablewright.core.policy.model import CatalogSource, DeltaRoot
    from tablewright.core.storage.files import Storage

DEFAULT_ICEBERG_CONN_ID = "iceberg_default"
TABLE_FIELDS = ("table", "iceberg_conn_id", "storage_conn_id")


class TableHook(BaseHook):
    """Opens Iceberg and Delta tables.

    It registers no connection type: `iceberg` belongs to the official Iceberg provider.

    :param iceberg_conn_id: The `iceberg` connection of the catalog. A location does not use it.
    :param storage_conn_id: The AWS, Google or Azure connection of the table's files.
    :param allow_s3_commits: Commit to a table that is named by its location on S3. It is safe if
        every writer uses conditional puts, or none writes meanwhile.
    """

    def __init__(
        self,
        *,
        iceberg_conn_id: str = DEFAULT_ICEBERG_CONN_ID,
        storage_conn_id: str | None = None,
        allow_s3_commits: bool | str = False,
    ) -> None:
        super().__init__()
        self.iceberg_conn_id = iceberg_conn_id
        self.storage_conn_id = storage_conn_id
        self.allow_s3_commits = allow_s3_commits

    def open_table(self, table: str | os.PathLike[str]) -> Table:
        """Open a table by its name in the catalog (`db.events`) or by its location."""
        return open_in_catalog(table, self._load_catalog, self._storage)

    def _storage(self) -> Storage:
        from tablewright.core.storage.files import Storage
        from tablewright.hooks.storage import storage_properties

        source = None
        if self.storage_conn_id:
            remedy = "create it as an AWS, Google or Azure one, or name another in storage_conn_id"
            source = storage_properties(self._connection(self.storage_conn_id, remedy))
        return Storage(
            connection=source,
            allow_s3_commits=parse_named("allow_s3_commits", self.allow_s3_commits, parse_flag),
            on_secret=mask_secret,
        )

    def _load_catalog(self) -> Catalog:
        from tablewright.core.iceberg.catalogs.configure import load_catalog

        properties = self._catalog_properties()
        for secret in secrets_in(properties):
            mask_secret(secret)
        # The worker's own .pyiceberg.yaml must not redirect a task to another catalog.
        return load_catalog(
            self.iceberg_conn_id, properties, ambient=False, storage=self._storage()
        )

    def _connection(self, conn_id: str, remedy: str) -> Connection:
        try:
            return self.get_connection(conn_id)
        except AirflowNotFoundException:
            # Airflow says the same when a secrets backend is down, so retries stay on.
            raise AirflowNotFoundException(
                f"The connection '{conn_id}' is not defined; {remedy}."
            ) from None

    def _catalog_properties(self) -> dict[str, str]:
        """The connection, read as the official provider reads it."""
        remedy = "create it with the type iceberg, or name another in iceberg_conn_id"
        connection = self._connection(self.iceberg_conn_id, remedy)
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


class ConnectionAccess:
    """A policy's sources, through the connections that they name."""

    def catalog(self, source: CatalogSource) -> Catalog:
        return TableHook(
            iceberg_conn_id=source.name, storage_conn_id=source.storage_conn_id
        )._load_catalog()

    def storage(self, source: DeltaRoot) -> Storage:
        hook = TableHook(
            storage_conn_id=source.storage_conn_id, allow_s3_commits=source.allow_s3_commits
        )
        return hook._storage()


def _as_text(extra: dict[str, Any]) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in extra.items()
        if value is not None
    }
