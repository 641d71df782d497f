"""Manifest lists: https://iceberg.apache.org/spec/#manifest-lists."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tablewright.core import avro
from tablewright.core.iceberg.manifests.avro_schemas import FIELD_NAMES, manifest_list_schema
from tablewright.core.iceberg.metadata import Snapshot
from tablewright.core.storage.files import Storage

DATA, DELETES = 0, 1


@dataclass(frozen=True, slots=True)
class FieldSummary:
    contains_null: bool
    contains_nan: bool | None = None
    lower_bound: bytes | None = None
    upper_bound: bytes | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ManifestFile:
    """Under the spec's names. The sequence numbers of a new manifest are unset until its commit.

    Version 1 may leave the counts unset.
    """

    manifest_path: str
    manifest_length: int
    partition_spec_id: int
    content: int = DATA
    sequence_number: int | None = 0
    min_sequence_number: int | None = 0
    added_snapshot_id: int | None = None
    added_files_count: int | None = None
    existing_files_count: int | None = None
    deleted_files_count: int | None = None
    added_rows_count: int | None = None
    existing_rows_count: int | None = None
    deleted_rows_count: int | None = None
    partitions: tuple[FieldSummary, ...] | None = None
    key_metadata: bytes | None = None
    first_row_id: int | None = None

    @property
    def live_files(self) -> int | None:
        return _sum(self.added_files_count, self.existing_files_count)

    @property
    def live_rows(self) -> int | None:
        return _sum(self.added_rows_count, self.existing_rows_count)


_MANIFEST_FIELDS = frozenset(field.name for field in dataclasses.fields(ManifestFile))
_SUMMARY_FIELDS = frozenset(field.name for field in dataclasses.fields(FieldSummary))


def read_manifest_list(storage: Storage, snapshot: Snapshot | None) -> list[ManifestFile]:
    if snapshot is None:
        return []
    if snapshot.manifest_list is None:
        return [_describe_inline(storage, path, snapshot) for path in snapshot.manifests]
    data = storage.read(snapshot.manifest_list)
    with avro.decoding(snapshot.manifest_list):
        reader = avro.AvroReader(io.BytesIO(data))
        records = reader.records(avro.parse_plain(avro.resolved(reader.schema), FIELD_NAMES))
        return [*map(_from_record, records)]


def write_manifest_list(
    storage: Storage,
    location: str,
    format_version: int,
    manifests: Iterable[ManifestFile],
    header: Mapping[str, object],
) -> None:
    schema = manifest_list_schema(format_version)
    parsed = avro.parse_plain(schema)
    writer = avro.AvroWriter(schema, {key: str(value) for key, value in header.items()})
    for manifest in manifests:
        writer.append(avro.encode_record(parsed, dataclasses.asdict(manifest)))
    storage.write(location, writer.finish())


def _from_record(record: dict[str, Any]) -> ManifestFile:
    known = {k: v for k, v in record.items() if k in _MANIFEST_FIELDS and v is not None}
    if "partitions" in known:
        known["partitions"] = tuple(
            FieldSummary(**{k: v for k, v in summary.items() if k in _SUMMARY_FIELDS})
            for summary in known["partitions"]
        )
    return ManifestFile(**known)


def _describe_inline(storage: Storage, path: str, snapshot: Snapshot) -> ManifestFile:
    data = storage.read(path)
    with avro.decoding(path):
        spec_id = int(avro.AvroReader(io.BytesIO(data)).metadata.get("partition-spec-id", b"0"))
    return ManifestFile(
        manifest_path=path,
        manifest_length=len(data),
        partition_spec_id=spec_id,
        added_snapshot_id=snapshot.snapshot_id,
    )


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second
