"""Partition values, which the log holds as text under physical names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tablewright.core.delta.actions import TEXT
from tablewright.core.delta.parsed_stats import stat_value
from tablewright.core.schema.arrow import array_of
from tablewright.core.schema.types import Field, Primitive
from tablewright.core.schema.values import Value

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_ESCAPED_IN_FOLDERS = frozenset("\"#%'*/:=?\\{[]^<>|\x7f") | frozenset(map(chr, range(32)))
_MAX_FOLDER_BYTES = 255


def partition_value(column: Field, text: str | None) -> Value | None:
    """Empty text is null, as is text that is not of the type. A bare timestamp is taken as UTC."""
    if not text:
        return None
    return text.encode() if column.type is Primitive.BINARY else stat_value(column.type, text)


def parse_partition_values(maps: pa.MapArray, columns: Sequence[Field]) -> pa.StructArray:
    """A checkpoint's `partitionValues_parsed`."""
    arrays = []
    for column in columns:
        texts = pc.map_lookup(maps, pa.scalar(column.name, TEXT), "last").dictionary_encode()
        distinct = [partition_value(column, text) for text in texts.dictionary.to_pylist()]
        arrays.append(array_of(column.type, distinct).take(texts.indices))
    return pa.StructArray.from_arrays(arrays, [column.name for column in columns])


def partition_folders(values: Mapping[str, str | None]) -> list[str]:
    """Hive's `name=value` folders, a convention only. None if a name would be too long."""
    folders = [
        f"{_escaped(name)}={_escaped(text) if text else _NULL_FOLDER}"
        for name, text in values.items()
    ]
    return folders if all(len(name.encode()) <= _MAX_FOLDER_BYTES for name in folders) else []


def _escaped(text: str) -> str:
    return "".join(f"%{ord(each):02X}" if each in _ESCAPED_IN_FOLDERS else each for each in text)
