"""What a Delta table holds now."""

from __future__ import annotations

import pyarrow.compute as pc

from tablewright.core.delta.actions import members
from tablewright.core.delta.features import Operation, require_supported
from tablewright.core.delta.parsed_stats import record_counts
from tablewright.core.delta.partitions import partition_value
from tablewright.core.delta.paths import location_of
from tablewright.core.delta.replay import live_files, replay
from tablewright.core.delta.snapshot import Snapshot
from tablewright.core.delta.table import DeltaTable
from tablewright.core.results.inspect import ColumnInfo, FileInfo, InspectResult
from tablewright.core.schema.values import value_to_json


def inspect_table(table: DeltaTable) -> InspectResult:
    """`delete_files` counts the deletion vectors."""
    return table.read(lambda snapshot: _inspect(table, snapshot))


def list_files(table: DeltaTable) -> list[FileInfo]:
    return table.read(lambda snapshot: _list_files(table, snapshot))


def _inspect(table: DeltaTable, snapshot: Snapshot) -> InspectResult:
    require_supported(Operation.INSPECT, snapshot, table.storage, table.location)
    files = vectors = size = records = uncounted = 0
    for adds, _ in replay(table.storage, snapshot):
        columns = members(adds)
        counts = record_counts(columns["stats"])
        files += len(adds)
        vectors += len(adds) - columns["deletionVector"].null_count
        size += pc.sum(columns["size"], min_count=0).as_py()
        records += pc.sum(counts, min_count=0).as_py()
        uncounted += counts.null_count
    schema = snapshot.schema
    return InspectResult(
        table=table.location,
        format="delta",
        location=table.location,
        columns=[
            ColumnInfo(name=column.name, type=str(column.type), required=column.required)
            for column in schema.fields
        ],
        partitioning=[schema.name_of(column.id) for column in snapshot.partition_fields],
        data_files=files,
        delete_files=vectors,
        data_bytes=size,
        records=None if uncounted else records,
        version=snapshot.version,
        checkpoint_version=snapshot.checkpoint.instance.version if snapshot.checkpoint else None,
        table_features=sorted(snapshot.protocol.features),
    )


def _list_files(table: DeltaTable, snapshot: Snapshot) -> list[FileInfo]:
    require_supported(Operation.INSPECT, snapshot, table.storage, table.location)
    partitioning = {snapshot.schema.name_of(each.id): each for each in snapshot.partition_fields}
    files = (
        FileInfo(
            path=location_of(table.location, add.path),
            content="data",
            file_format="parquet",
            partition={
                name: value_to_json(
                    column.type, partition_value(column, add.partition_values.get(column.name))
                )
                for name, column in partitioning.items()
            },
            record_count=count,
            file_size=add.size,
            deleted_records=add.deleted_records,
        )
        for add, count in live_files(table.storage, snapshot)
    )
    return sorted(files, key=lambda file: file.path)
