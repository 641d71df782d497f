"""Waiting for a Delta checkpoint."""

from __future__ import annotations

from typing import Any

from airflow.sdk import PokeReturnValue

from tablewright.core.options.base import parse_named
from tablewright.core.quantities import parse_count
from tablewright.core.table import Table
from tablewright.sensors.base import TableSensor


class CheckpointSensor(TableSensor):
    """Wait until a Delta table has a complete checkpoint. The XCom is that checkpoint's version.

    :param version: The checkpoint must be of this version or a later one.
    """

    template_fields = (*TableSensor.template_fields, "version")

    def __init__(self, *, version: int | str = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.version = version

    def _check(self, table: Table) -> PokeReturnValue:
        wanted = parse_named("version", self.version, parse_count)
        latest = table.latest_checkpoint_version()
        if latest is None:
            self.log.info("%s has no checkpoint yet.", table.name)
            return PokeReturnValue(is_done=False)
        self.log.info("%s has its latest checkpoint at version %d.", table.name, latest)
        return PokeReturnValue(is_done=latest >= wanted, xcom_value=latest)
