"""Writing the manifests of one snapshot."""

from __future__ import annotations

import json
import uuid
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tablewright.core.iceberg import features
from tablewright.core.iceberg.bounds import encode_bound
from tablewright.core.iceberg.content_files import METRIC_NAMES, Content, ContentFile
from tablewright.core.iceberg.manifests.avro_schemas import (
    binary_layout,
    decimal_length,
    entry_schema,
)
from tablewright.core.iceberg.manifests.entries import ManifestEntry, Status
from tablewright.core.iceberg.manifests.manifest_list import (
    DATA,
    DELETES,
    FieldSummary,
    ManifestFile,
)
from tablewright.core.iceberg.manifests.records import EncodedDataFile
from tablewright.core.iceberg.metadata import TableMetadata
from tablewright.core.iceberg.partitioning import partition_type
from tablewright.core.iceberg.specs import Partition, PartitionSpec
from tablewright.core.options.base import table_property
from tablewright.core.quantities import MIB, parse_positive_size
from tablewright.core.rewrite import avro
from tablewright.core.rewrite.statistics import total_order
from tablewright.core.schema.iceberg_json import schema_to_json
from tablewright.core.schema.types import DecimalType, Type
from tablewright.core.schema.values import Value
from tablewright.core.storage.files import Storage
from tablewright.core.storage.locations import join

_V1_BLOCK_SIZE = 64 * MIB


def target_manifest_size(metadata: TableMetadata) -> int:
    key = "commit.manifest.target-size-bytes"
    return table_property(metadata.properties, key, parse_positive_size, 8 * MIB)


class ManifestWriter:
    """Keeps specs and kinds of content apart, and starts a new manifest at the target size."""

    def __init__(
        self, storage: Storage, metadata: TableMetadata, snapshot_id: int, target_size: int
    ) -> None:
        self._storage = storage
        self._metadata = metadata
        self._snapshot_id = snapshot_id
        self._target_size = target_size
        self._prefix = uuid.uuid4()
        self._open: dict[tuple[int, int], _Manifest] = {}
        self.manifests: list[ManifestFile] = []

    def add(self, file: ContentFile, data_sequence_number: int | None) -> None:
        """The file sequence number is left out, and so inherited from the commit. Always."""
        self._append(Status.ADDED, self._snapshot_id, file, data_sequence_number, None)

    def keep(self, entry: ManifestEntry) -> None:
        file = entry.file
        numbers = file.data_sequence_number, file.file_sequence_number
        self._append(Status.EXISTING, entry.snapshot_id, file, *numbers)

    def delete(self, file: ContentFile) -> None:
        numbers = file.data_sequence_number, file.file_sequence_number
        self._append(Status.DELETED, self._snapshot_id, file, *numbers)

    def flush(self) -> None:
        for key in list(self._open):
            self._close(key)

    def _append(
        self,
        status: Status,
        snapshot_id: int | None,
        file: ContentFile,
        data_sequence_number: int | None,
        file_sequence_number: int | None,
    ) -> None:
        key = (file.spec_id, DATA if file.content is Content.DATA else DELETES)
        if key not in self._open:
            self._open[key] = _Manifest(self._metadata, self._metadata.specs[key[0]], key[1])
        header = {
            "status": status.value,
            "snapshot_id": snapshot_id,
            "sequence_number": data_sequence_number,
            "file_sequence_number": file_sequence_number,
        }
        self._open[key].append(header, file)
        if self._open[key].avro.size >= self._target_size:
            self._close(key)

    def _close(self, key: tuple[int, int]) -> None:
        manifest = self._open.pop(key)
        path = join(self._metadata.metadata_folder, f"{self._prefix}-m{len(self.manifests)}.avro")
        data = manifest.avro.finish()
        self.manifests.append(manifest.described(path, len(data), self._snapshot_id))
        self._storage.write(path, data)


class _Manifest:
    def __init__(self, metadata: TableMetadata, spec: PartitionSpec, content: int) -> None:
        features.check_manifests_writable(metadata, spec)
        self._spec = spec
        self._content = content
        struct = partition_type(metadata, spec)
        self._types = [field.type for field in struct.fields]
        schema = entry_schema(metadata.format_version, struct)
        *header_fields, data_file = schema["fields"]
        self._header_schema = avro.parse_plain({**schema, "fields": header_fields})
        self._file_schema = avro.parse_plain(data_file["type"])
        self._binary_layout = binary_layout(data_file["type"])
        partition = next(f for f in data_file["type"]["fields"] if f["name"] == "partition")
        self._partition_names = [field["name"] for field in partition["type"]["fields"]]
        self.avro = avro.AvroWriter(schema, _file_metadata(metadata, spec, content))
        self._files: Counter[int] = Counter()
        self._rows: Counter[int] = Counter()
        self._live_sequence_numbers: set[int] = set()
        self._partitions: list[Partition] = []

    def append(self, header: dict[str, Any], file: ContentFile) -> None:
        self.avro.append(avro.encode_record(self._header_schema, header) + self._encoded(file))
        self._files[header["status"]] += 1
        self._rows[header["status"]] += file.record_count
        self._partitions.append(file.partition)
        if header["status"] != Status.DELETED and header["sequence_number"] is not None:
            self._live_sequence_numbers.add(header["sequence_number"])

    def described(self, path: str, length: int, snapshot_id: int) -> ManifestFile:
        return ManifestFile(
            manifest_path=path,
            manifest_length=length,
            partition_spec_id=self._spec.spec_id,
            content=self._content,
            sequence_number=None,
            min_sequence_number=min(self._live_sequence_numbers, default=None),
            added_snapshot_id=snapshot_id,
            added_files_count=self._files[Status.ADDED],
            existing_files_count=self._files[Status.EXISTING],
            deleted_files_count=self._files[Status.DELETED],
            added_rows_count=self._rows[Status.ADDED],
            existing_rows_count=self._rows[Status.EXISTING],
            deleted_rows_count=self._rows[Status.DELETED],
            partitions=tuple(map(_summary, self._types, zip(*self._partitions, strict=True))),
        )

    def _encoded(self, file: ContentFile) -> bytes:
        stored = file.stored_metrics
        if (
            isinstance(stored, EncodedDataFile)
            and stored.first_row_id == file.first_row_id
            and stored.layout.binary_layout == self._binary_layout
        ):
            return stored.data
        metrics = file.metrics
        values = map(_avro_value, self._types, file.partition)
        record = {
            "content": file.content.value,
            "file_path": file.path,
            "file_format": file.file_format,
            "partition": dict(zip(self._partition_names, values, strict=True)),
            "record_count": file.record_count,
            "file_size_in_bytes": file.file_size,
            "block_size_in_bytes": _V1_BLOCK_SIZE,
            **{name: _as_pairs(getattr(metrics, name)) for name in METRIC_NAMES},
            "key_metadata": file.key_metadata,
            "split_offsets": file.split_offsets,
            "equality_ids": file.equality_ids,
            "sort_order_id": file.sort_order_id,
            "first_row_id": file.first_row_id,
            "referenced_data_file": file.referenced_data_file,
            "content_offset": file.content_offset,
            "content_size_in_bytes": file.content_size,
        }
        return avro.encode_record(self._file_schema, record)


def _file_metadata(metadata: TableMetadata, spec: PartitionSpec, content: int) -> dict[str, str]:
    # Readers bind the spec to this schema, so it must be one that still has the spec's sources.
    newest_first = sorted(metadata.schemas.values(), key=lambda schema: -schema.schema_id)
    schema = next(
        (
            schema
            for schema in (metadata.schema, *newest_first)
            if all(field.source_id in schema.paths for field in spec.fields)
        ),
        metadata.schema,
    )
    described = {
        "schema": json.dumps(schema_to_json(schema)),
        "schema-id": str(schema.schema_id),
        "partition-spec": json.dumps(spec.to_json()["fields"]),
        "partition-spec-id": str(spec.spec_id),
        "format-version": str(metadata.format_version),
    }
    if metadata.format_version > 1:
        described["content"] = "data" if content == DATA else "deletes"
    return described


def _avro_value(type_: Type, value: Value | None) -> Value | None:
    if isinstance(type_, DecimalType) and isinstance(value, int):
        return value.to_bytes(decimal_length(type_.precision), "big", signed=True)
    return value


def _as_pairs(by_column: dict[int, Any] | None) -> list[dict[str, Any]] | None:
    return None if by_column is None else [{"key": k, "value": v} for k, v in by_column.items()]


def _summary(type_: Type, values: Iterable[Value | None]) -> FieldSummary:
    values = list(values)
    ordinary = [value for value in values if value is not None and value == value]
    has_nan = any(value != value for value in values)
    if not ordinary:
        return FieldSummary(None in values, has_nan)
    lower, upper = min(ordinary, key=total_order), max(ordinary, key=total_order)
    return FieldSummary(
        None in values, has_nan, encode_bound(type_, lower), encode_bound(type_, upper)
    )
