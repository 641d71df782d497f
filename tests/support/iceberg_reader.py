"""Reads any snapshot by the spec's rules, with equality deletes and row lineage.

PyIceberg can do neither, so it gives only the metadata. None of Tablewright's code takes part.
"""

from dataclasses import dataclass

import fastavro
import pyarrow.parquet as pq
from pyroaring import BitMap64

from tests.support.iceberg import local_path

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)

_DELETED = 2
_FILE_PATH, _POSITION = 2147483546, 2147483545
_ROW_ID, _LAST_UPDATED = 2147483540, 2147483539


@dataclass(frozen=True)
class StoredRow:
    """A live row, by column name, and where it is. `lineage` is its id and its last update."""

    values: dict
    lineage: tuple | None
    path: str
    position: int
    rows_in_file: int
    spec_id: int
    partition: tuple


def live_files(snapshot):
    """Each `data_file` record, with its `spec_id`, `sequence_number` and `first_row_id`."""
    for manifest in _read_avro(snapshot.manifest_list):
        next_row_id = manifest.get("first_row_id")
        for entry in _read_avro(manifest["manifest_path"]):
            if entry["status"] == _DELETED:
                continue
            file = entry["data_file"]
            if file.setdefault("first_row_id") is None and next_row_id is not None:
                file["first_row_id"] = next_row_id
                next_row_id += file["record_count"]
            yield file | {
                "spec_id": manifest["partition_spec_id"],
                "partition": tuple(file["partition"].values()),
                "sequence_number": entry["sequence_number"] or manifest["sequence_number"],
            }


def stored_rows(table, snapshot):
    """In the snapshot's own schema, whose columns must be flat."""
    fields = table.schemas()[snapshot.schema_id].fields
    files = list(live_files(snapshot))
    deletes = [(file, _read_deletes(file)) for file in files if file["content"] != DATA]
    live = []
    for file in (file for file in files if file["content"] == DATA):
        positions, keys = _deleted_from(table, file, deletes)
        live += [
            StoredRow(
                {field.name: row.get(field.field_id) for field in fields},
                _lineage(file, position, row),
                file["file_path"],
                position,
                file["record_count"],
                file["spec_id"],
                file["partition"],
            )
            for position, row in enumerate(_read_parquet(file["file_path"]))
            if position not in positions and not any(_matches(key, row) for key in keys)
        ]
    return live


def _deleted_from(table, data, deletes):
    positions, vectors, keys = set(), [], []
    for delete, rows in deletes:
        is_local = all(delete[key] == data[key] for key in ("spec_id", "partition"))
        is_global = table.specs()[delete["spec_id"]].is_unpartitioned()
        newer_by = delete["sequence_number"] - data["sequence_number"]
        if delete["content"] == EQUALITY_DELETES:
            if (is_local or is_global) and newer_by > 0:
                keys += [{id_: row[id_] for id_ in delete["equality_ids"]} for row in rows]
        elif is_local and newer_by >= 0:
            named = {row[_POSITION] for row in rows if row[_FILE_PATH] == data["file_path"]}
            positions |= named
            if named and _is_vector(delete):
                vectors.append(named)
    assert len(vectors) <= 1
    return vectors[0] if vectors else positions, keys


def _matches(key, row):
    return all(row.get(field_id) == value for field_id, value in key.items())


def _lineage(file, position, row):
    if file["first_row_id"] is None:
        return None
    row_id, last_updated = row.get(_ROW_ID), row.get(_LAST_UPDATED)
    return (
        file["first_row_id"] + position if row_id is None else row_id,
        file["sequence_number"] if last_updated is None else last_updated,
    )


def _is_vector(file):
    return file["file_format"].upper() == "PUFFIN"


def _read_deletes(file):
    if not _is_vector(file):
        return _read_parquet(file["file_path"])
    blob = local_path(file["file_path"]).read_bytes()[file["content_offset"] :]
    # Its length and its magic number come first, and its checksum last.
    positions = BitMap64.deserialize(blob[8 : file["content_size_in_bytes"] - 4])
    return [{_FILE_PATH: file["referenced_data_file"], _POSITION: at} for at in positions]


def _read_avro(location):
    with local_path(location).open("rb") as stream:
        return list(fastavro.reader(stream))


def _read_parquet(location):
    """Each row, by field id."""
    with pq.ParquetFile(local_path(location)) as file:
        rows = file.read(use_threads=False)
    ids = [int(field.metadata[b"PARQUET:field_id"]) for field in rows.schema]
    return [dict(zip(ids, row.values(), strict=True)) for row in rows.to_pylist()]
