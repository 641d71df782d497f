"""Tables as OpenLineage datasets, named by their location as Spark's integration names them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tablewright.core.results.compact import CompactResult
from tablewright.core.results.summary import OperationResult
from tablewright.core.storage.locations import split_location
from tablewright.visibility.effects import changed_table

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

_SCHEMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}


@dataclass(frozen=True)
class Visit:
    """What a task did at a table's location."""

    location: str
    results: Sequence[OperationResult]


def lineage_of(visits: Sequence[Visit]) -> OperatorLineage[Any, Any]:
    """Every table is an input, and an output too if it was changed."""
    from airflow.providers.openlineage.extractors import OperatorLineage
    from openlineage.client.event_v2 import InputDataset, OutputDataset

    inputs, outputs = [], []
    for visit in visits:
        namespace, name = dataset_name(visit.location)
        inputs.append(InputDataset(namespace, name))
        if changes := [result for result in visit.results if changed_table(result)]:
            facets, statistics = _version(changes), _statistics(changes)
            outputs.append(OutputDataset(namespace, name, facets=facets, outputFacets=statistics))
    return OperatorLineage(inputs=[*inputs], outputs=[*outputs])


def dataset_name(location: str) -> tuple[str, str]:
    scheme, authority, path = split_location(location)
    if scheme == "file":
        return "file", path.rstrip("/")
    return f"{_SCHEMES.get(scheme, scheme)}://{authority}", path.strip("/") or "/"


def _version(changes: Sequence[OperationResult]) -> dict[str, Any]:
    from openlineage.client.facet_v2 import dataset_version_dataset

    for result in reversed(changes):
        version = getattr(result, "snapshot_id" if result.format == "iceberg" else "version", None)
        if version is not None:
            return {"version": dataset_version_dataset.DatasetVersionDatasetFacet(str(version))}
    return {}


def _statistics(changes: Sequence[OperationResult]) -> dict[str, Any]:
    from openlineage.client.facet_v2 import output_statistics_output_dataset

    for result in changes:
        if isinstance(result, CompactResult):
            facet = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
                rowCount=result.added_rows,
                size=result.added_bytes,
                fileCount=result.added_data_files,
            )
            return {"outputStatistics": facet}
    return {}
