"""Partition evolution as an Airflow task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tablewright.core.control import RunControl
from tablewright.core.options.evolve_spec import EvolveSpecOptions
from tablewright.core.results.summary import OperationResult
from tablewright.core.table import Table
from tablewright.operators.base import TableOperator, template_fields_for


class EvolvePartitionSpecOperator(TableOperator):
    """Give an Iceberg table a partition spec. Existing files keep theirs until they are compacted.

    :param fields: The whole spec, such as `["day(ts)", "bucket(16, id)"]`. Empty is unpartitioned.
    """

    _options_type = EvolveSpecOptions
    template_fields = template_fields_for(EvolveSpecOptions)

    def __init__(
        self,
        *,
        fields: Sequence[str] | str,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.fields = fields

    def _operate(
        self, table: Table, control: RunControl, options: dict[str, Any]
    ) -> OperationResult:
        return table.evolve_partition_spec(control=control, **options)
