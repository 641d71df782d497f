"""Reads the log's JSON files in blocks, without making an object of each file action."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from tablewright.core.delta.action_shapes import checked_action
from tablewright.core.delta.actions import FILE_ACTIONS, TEXT_MAP, Action, members, struct_of
from tablewright.core.errors import CorruptTableError
from tablewright.core.json_text import check_json_nesting
from tablewright.core.quantities import MIB
from tablewright.core.rewrite.threads import map_ahead, thread_pool
from tablewright.core.storage.files import Storage
from tablewright.core.storage.store import StoredFile

_FETCHED_AHEAD = 16
_FETCHED_AHEAD_SIZE = 2**20
BLOCK_SIZE = 8 * MIB

_FILE_ACTION_STARTS = (b'{"add":{', b'{"remove":{')
_WITHOUT_MAPS = pa.schema(
    {
        action.name: pa.struct([member for member in action.type if member.type != TEXT_MAP])
        for action in FILE_ACTIONS
    }
)


class _Maps(msgspec.Struct, gc=False, rename="camel"):
    partition_values: dict[str, str | None] | None = None
    tags: dict[str, str | None] | None = None


class _MapsOfLine(msgspec.Struct, gc=False):
    add: _Maps | None = None
    remove: _Maps | None = None


_MAPS_DECODER = msgspec.json.Decoder(_MapsOfLine)
_ACTION_DECODER = msgspec.json.Decoder(dict[str, Any])


@dataclass(frozen=True)
class Block:
    """Whole lines from one or more files, in the log's order."""

    pieces: tuple[tuple[str, bytes], ...]

    def table_actions(self) -> list[Action]:
        """Every action but the adds and removes."""
        actions: list[Action] = []
        for location, data in self.pieces:
            try:
                actions += map(_table_action, _other_lines(data))
            except (msgspec.DecodeError, ValueError) as error:
                raise _damaged(location, error) from None
        return [line for line in actions if not (line.get("add") or line.get("remove"))]

    def file_actions(self) -> pa.RecordBatch:
        """One row for each line. Both columns are null where it is another action."""
        try:
            return _file_actions(b"\n".join(data for _, data in self.pieces))
        except (
            msgspec.DecodeError,
            ValueError,
            pa.ArrowTypeError,
            OverflowError,
            RecursionError,
        ) as error:
            if len(self.pieces) > 1:
                for piece in self.pieces:
                    Block((piece,)).file_actions()
            raise _damaged(self.pieces[0][0], error) from None


def blocks_newest_first(storage: Storage, files: Sequence[StoredFile]) -> Iterator[Block]:
    """Small files are joined and large ones are split. `files` come oldest first."""
    pieces: list[tuple[str, bytes]] = []
    size = 0
    for file, parts in _read_newest_first(storage, files):
        for data in parts:
            pieces.append((file.location, data))
            size += len(data)
            if size >= BLOCK_SIZE:
                yield Block(tuple(reversed(pieces)))
                pieces, size = [], 0
    if pieces:
        yield Block(tuple(reversed(pieces)))


def _read_newest_first(
    storage: Storage, files: Sequence[StoredFile]
) -> Iterator[tuple[StoredFile, Iterable[bytes]]]:
    def read(file: StoredFile) -> tuple[StoredFile, Iterable[bytes]]:
        parts = _read_backwards(storage, file)
        return file, list(parts) if file.size <= _FETCHED_AHEAD_SIZE else parts

    if len(files) < 2 or not storage.is_remote(files[0].location):
        yield from map(read, reversed(files))
        return
    with thread_pool(_FETCHED_AHEAD) as pool:
        yield from map_ahead(pool, read, reversed(files), _FETCHED_AHEAD)


def _read_backwards(storage: Storage, file: StoredFile) -> Iterator[bytes]:
    if file.size <= BLOCK_SIZE:
        yield storage.read(file.location)
        return
    line_end = b""
    for start in reversed(range(0, file.size, BLOCK_SIZE)):
        data = storage.read(file.location, start, BLOCK_SIZE) + line_end
        if start:
            line_end, _, data = data.partition(b"\n")
            line_end += b"\n"
        yield data


def _table_action(line: bytes) -> Action:
    check_json_nesting(line)
    return checked_action(_ACTION_DECODER.decode(line))


def _other_lines(data: bytes) -> list[bytes]:
    """The lines that do not plainly start as a file action does."""
    if not data:
        return []
    octets = np.frombuffer(data, np.uint8)
    ends = np.append(np.flatnonzero(octets == ord("\n")), len(data))
    starts = np.append(0, ends[:-1] + 1)
    other = ends > starts
    for prefix in _FILE_ACTION_STARTS:
        heads = octets.take(starts[:, None] + np.arange(len(prefix)), mode="clip")
        other &= (heads != np.frombuffer(prefix, np.uint8)).any(axis=1)
    # A file cut short can end inside an add, which must not pass unseen.
    other[-1] = ends[-1] > starts[-1]
    lines = (data[start:end] for start, end in zip(starts[other], ends[other], strict=True))
    return [line for line in lines if line.strip()]


def read_json_lines(data: bytes | pa.Buffer, schema: pa.Schema, rows: int) -> pa.Table | None:
    """Nothing where Arrow gives up, as it does on a line of a megabyte or a value's odd type."""
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None
    return table if table.num_rows == rows else None


def _file_actions(data: bytes) -> pa.RecordBatch:
    # Arrow's JSON reader has no maps, so a second decoder skims the lines for those alone.
    lines = _MAPS_DECODER.decode_lines(data)
    if not lines:
        return pa.RecordBatch.from_pylist([], FILE_ACTIONS)
    table = read_json_lines(data, _WITHOUT_MAPS, len(lines))
    if table is None:
        table = pa.Table.from_pylist(_ACTION_DECODER.decode_lines(data), _WITHOUT_MAPS)
    columns = []
    for action in FILE_ACTIONS:
        structs = table[action.name].combine_chunks()
        present = structs.is_valid().to_numpy(zero_copy_only=False)
        rows = pa.array(np.cumsum(present) - 1, mask=~present)
        maps = list(filter(None, map(attrgetter(action.name), lines)))
        values = members(structs)
        if values["path"].null_count != structs.null_count:
            raise ValueError(f"one {action.name} action has no path")
        for name, attribute in (("partitionValues", "partition_values"), ("tags", "tags")):
            values[name] = pa.array(list(map(attrgetter(attribute), maps)), TEXT_MAP).take(rows)
        columns.append(struct_of(action.type, values, structs.is_null()))
    return pa.RecordBatch.from_arrays(columns, schema=FILE_ACTIONS)


def _damaged(location: str, error: Exception) -> CorruptTableError:
    return CorruptTableError(f"The log file {location} is damaged: {error}.")
