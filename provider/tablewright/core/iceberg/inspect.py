"""What a table holds, from its metadata alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tablewright.core.errors import CorruptTableError, UnsupportedFeatureError
from tablewright.core.iceberg import features
from tablewright.core.iceberg.content_files import Content, ContentFile
from tablewright.core.iceberg.declared_specs import describe_field
from tablewright.core.iceberg.manifests.manifest_list import read_manifest_list
from tablewright.core.iceberg.manifests.reader import live_files
from tablewright.core.iceberg.metadata import TableMetadata
from tablewright.core.iceberg.partitioning import partition_type, unified_partition_type
from tablewright.core.iceberg.table import IcebergTable
from tablewright.core.iceberg.transforms import VOID
from tablewright.core.results.inspect import ColumnInfo, FileInfo, InspectResult
from tablewright.core.schema.types import Field, StructType
from tablewright.core.schema.values import value_to_json


def inspect_table(table: IcebergTable) -> InspectResult:
    metadata = table.refresh()
    head = metadata.head()
    data_files = delete_files = data_bytes = records = on_old_specs = 0
    for file in _live_files(table):
        if file.content is not Content.DATA:
            delete_files += 1
            continue
        data_files += 1
        data_bytes += file.file_size
        records += file.record_count
        on_old_specs += file.spec_id != metadata.spec.spec_id
    partitioning = (field for field in metadata.spec.fields if field.transform != VOID)
    return InspectResult(
        table=table.name,
        format="iceberg",
        location=metadata.location,
        columns=_columns(metadata.schema.fields),
        partitioning=[describe_field(field, metadata.schema) for field in partitioning],
        data_files=data_files,
        delete_files=delete_files,
        data_bytes=data_bytes,
        records=records,
        format_version=metadata.format_version,
        snapshot_id=str(head.snapshot_id) if head else None,
        sequence_number=head.sequence_number if head else None,
        spec_id=metadata.spec.spec_id,
        partition_type=_columns((_unified_type(metadata) or StructType()).fields),
        files_on_old_specs=on_old_specs,
    )


def list_files(table: IcebergTable) -> list[FileInfo]:
    """Partitions have the unified type: a field that a file's own spec lacks is null."""
    metadata = table.refresh()
    unified = _unified_type(metadata)
    types = {id_: partition_type(metadata, spec) for id_, spec in metadata.specs.items()}

    def partition_of(file: ContentFile) -> dict[str, object]:
        own = types[file.spec_id]
        values = {field.id: value for field, value in zip(own.fields, file.partition, strict=True)}
        described: dict[str, object] = {}
        for field in (unified or own).fields:
            name = f"{field.name}_{field.id}" if field.name in described else field.name
            described[name] = value_to_json(field.type, values.get(field.id))
        return described

    return [
        FileInfo(
            path=file.path,
            content=file.content.name.lower(),
            file_format=file.file_format.lower(),
            partition=partition_of(file),
            record_count=file.record_count,
            file_size=file.file_size,
            spec_id=file.spec_id,
            data_sequence_number=file.data_sequence_number,
            file_sequence_number=file.file_sequence_number,
        )
        for file in _live_files(table)
    ]


def _live_files(table: IcebergTable) -> Iterator[ContentFile]:
    features.check_readable(table.metadata)
    manifests = read_manifest_list(table.storage, table.metadata.head())
    return live_files(table.storage, table.metadata, manifests, with_stats=False)


def _unified_type(metadata: TableMetadata) -> StructType | None:
    """There is none with an unknown transform, or where version 1 specs reused a field id."""
    try:
        return unified_partition_type(metadata)
    except (UnsupportedFeatureError, CorruptTableError):
        return None


def _columns(fields: Iterable[Field]) -> list[ColumnInfo]:
    return [ColumnInfo(name=f.name, type=str(f.type), required=f.required) for f in fields]
