"""The adds and removes among lines of JSON, as Arrow structs."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tablewright.core.delta.actions import FILE_ACTIONS, TEXT, TEXT_MAP

_NULL = msgspec.Raw(b"null")


def _decoded_type(name: str, type_: pa.StructType) -> Any:
    """Maps stay undecoded, because most files share theirs with many others."""

    def field(member: pa.Field) -> tuple[str, Any, Any]:
        if member.type == TEXT_MAP:
            return member.name, msgspec.Raw, _NULL
        if pa.types.is_struct(member.type):
            return member.name, _decoded_type(member.name, member.type) | None, None
        python_type = {TEXT: str, pa.bool_(): bool}.get(member.type, int)
        return member.name, python_type | None, None

    return msgspec.defstruct(name, [*map(field, type_)], gc=False)


_LINES_DECODER = msgspec.json.Decoder(_decoded_type("line", pa.struct(FILE_ACTIONS)))
_MAP_DECODER = msgspec.json.Decoder(dict[str, str | None] | None)


def file_actions_of(data: bytes) -> pa.RecordBatch:
    """One row for each line. Both columns are null where it is another action."""
    lines = _LINES_DECODER.decode_lines(data)
    columns = [_column(lines, action) for action in FILE_ACTIONS]
    for action, structs in zip(FILE_ACTIONS, columns, strict=True):
        if structs.field("path").null_count != structs.null_count:
            raise ValueError(f"one {action.name} action has no path")
    return pa.RecordBatch.from_arrays(columns, schema=FILE_ACTIONS)


def _column(parents: Sequence[Any], field: pa.Field) -> pa.Array:
    values = list(map(attrgetter(field.name), parents))
    if not any(values) and values.count(None) == len(values):
        return pa.nulls(len(values), field.type)
    if field.type == TEXT_MAP:
        return _maps(values)
    if not pa.types.is_struct(field.type):
        return pa.array(values, field.type)
    present = list(filter(None, values))
    members = [_column(present, member) for member in field.type]
    structs = pa.StructArray.from_arrays(members, fields=list(field.type))
    if len(present) == len(values):
        return structs
    is_present = np.fromiter(map(bool, values), bool, len(values))
    return structs.take(pa.array(np.cumsum(is_present) - 1, mask=~is_present))


def _maps(texts: list[msgspec.Raw]) -> pa.Array:
    if texts[0] is _NULL and texts.count(_NULL) == len(texts):
        return pa.nulls(len(texts), TEXT_MAP)
    # JSON holds no zero byte.
    joined = pa.array([b"\0".join(texts)], pa.large_binary())
    encoded = pc.split_pattern(joined, b"\0").flatten().dictionary_encode()
    distinct = list(map(_MAP_DECODER.decode, encoded.dictionary.to_numpy(zero_copy_only=False)))
    return pa.array(distinct, TEXT_MAP).take(encoded.indices)
