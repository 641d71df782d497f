"""Waiting for a schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import PokeReturnValue

from tablewright.core.errors import InvalidArgumentError
from tablewright.core.table import Table
from tablewright.sensors.base import TableSensor


class SchemaSensor(TableSensor):
    """Wait until a table has some columns, has had a migration applied, or both.

    :param columns: Names, or a mapping of names to types in which `None` is any type.
    :param migration_id: The id under which a migration is recorded in the table.
    """

    template_fields = (*TableSensor.template_fields, "columns", "migration_id")

    def __init__(
        self,
        *,
        columns: Mapping[str, str | None] | Sequence[str] | str | None = None,
        migration_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.columns = columns
        self.migration_id = migration_id

    def _check(self, table: Table) -> PokeReturnValue:
        if self.columns is None and self.migration_id is None:
            raise InvalidArgumentError("SchemaSensor needs columns or a migration_id to wait for.")
        if self.columns is not None and not table.has_columns(self.columns):
            self.log.info("%s does not have the columns %s yet.", table.name, self.columns)
            return PokeReturnValue(is_done=False)
        if self.migration_id is not None and not table.has_migration(self.migration_id):
            self.log.info("%s has not had the migration '%s' yet.", table.name, self.migration_id)
            return PokeReturnValue(is_done=False)
        return PokeReturnValue(is_done=True)
