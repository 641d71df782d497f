"""Waiting for a partition spec."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.sdk import PokeReturnValue

from tablewright.core.table import Table
from tablewright.sensors.base import TableSensor


class PartitionSpecSensor(TableSensor):
    """Wait until an Iceberg table's current partition spec is the given one.

    :param fields: The whole spec, as `EvolvePartitionSpecOperator` takes it.
    """

    template_fields = (*TableSensor.template_fields, "fields")

    def __init__(self, *, fields: Sequence[str] | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields = fields

    def _check(self, table: Table) -> PokeReturnValue:
        if not (is_done := table.has_partition_spec(self.fields)):
            self.log.info("%s is not partitioned by %s yet.", table.name, self.fields)
        return PokeReturnValue(is_done)
