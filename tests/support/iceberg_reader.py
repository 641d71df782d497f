"""Reads any snapshot by the spec's rules, equality deletes included, which PyIceberg cannot.

PyIceberg decodes the manifests and pyarrow the files, so none of Tablewright's code takes part.
"""

from dataclasses import dataclass

import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent, read_manifest_list

from tests.support.iceberg import local_path

_FILE_PATH, _POSITION = 2147483546, 2147483545


@dataclass(frozen=True)
class StoredRow:
    """A live row, by column name, and where it is."""

    values: dict
    path: str
    position: int
    spec_id: int
    partition: tuple


def entries_of(table, snapshot):
    """Past PyIceberg's cache of manifests, which would hide that a file has gone."""
    manifests = read_manifest_list(table.io.new_input(snapshot.manifest_list))
    return [entry for each in manifests for entry in each.fetch_manifest_entry(table.io)]


def stored_rows(table, snapshot):
    """In the snapshot's own schema, whose columns must be flat."""
    fields = table.schemas()[snapshot.schema_id].fields
    entries = [(entry, _read(entry.data_file.file_path)) for entry in entries_of(table, snapshot)]
    deletes = [each for each in entries if each[0].data_file.content != DataFileContent.DATA]
    live = []
    for entry, rows in entries:
        file = entry.data_file
        if file.content != DataFileContent.DATA:
            continue
        positions, keys = _deleted_from(table, entry, deletes)
        partition = tuple(file.partition[at] for at in range(len(file.partition)))
        for position, row in enumerate(rows):
            if position not in positions and not any(_matches(key, row) for key in keys):
                values = {field.name: row.get(field.field_id) for field in fields}
                live.append(StoredRow(values, file.file_path, position, file.spec_id, partition))
    return live


def _deleted_from(table, entry, deletes):
    data, positions, keys = entry.data_file, set(), []
    for other, rows in deletes:
        delete = other.data_file
        is_local = (delete.spec_id, delete.partition) == (data.spec_id, data.partition)
        is_global = table.specs()[delete.spec_id].is_unpartitioned()
        if delete.content == DataFileContent.POSITION_DELETES:
            if is_local and other.sequence_number >= entry.sequence_number:
                positions |= {row[_POSITION] for row in rows if row[_FILE_PATH] == data.file_path}
        elif (is_local or is_global) and other.sequence_number > entry.sequence_number:
            keys += [{id_: row[id_] for id_ in delete.equality_ids} for row in rows]
    return positions, keys


def _matches(key, row):
    return all(row.get(field_id) == value for field_id, value in key.items())


def _read(location):
    """Each row, by field id."""
    with pq.ParquetFile(local_path(location)) as file:
        rows = file.read(use_threads=False)
    ids = [int(field.metadata[b"PARQUET:field_id"]) for field in rows.schema]
    return [dict(zip(ids, row.values(), strict=True)) for row in rows.to_pylist()]
