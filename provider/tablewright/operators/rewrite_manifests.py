"""Rewriting manifests as an Airflow task."""

from __future__ import annotations

from typing import Any

from tablewright.core.control import RunControl
from tablewright.core.options.rewrite_manifests import RewriteManifestsOptions
from tablewright.core.results.summary import OperationResult
from tablewright.core.table import Table
from tablewright.operators.base import TableOperator, template_fields_for


class RewriteManifestsOperator(TableOperator):
    """Cluster an Iceberg table's manifests by partition, and drop deletes that apply to nothing.

    :param target_manifest_size: The size of the new manifests. Unset, the table's own, or 8MB.
    :param branch: The branch to change. Unset, main.
    :param spill_directory: Where entries beyond 128MB wait. Unset, the temporary folder.
    """

    _options_type = RewriteManifestsOptions
    template_fields = template_fields_for(RewriteManifestsOptions)

    def __init__(
        self,
        *,
        target_manifest_size: int | str | None = None,
        branch: str | None = None,
        spill_directory: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.target_manifest_size = target_manifest_size
        self.branch = branch
        self.spill_directory = spill_directory

    def _operate(
        self, table: Table, control: RunControl, options: dict[str, Any]
    ) -> OperationResult:
        return table.rewrite_manifests(control=control, **options)
