"""From the columns that a file has to the columns that the table has now.

Values follow field ids at every level. Arrow's own struct cast goes by name, and would put a
dropped column's values into a new column of the same name.
https://iceberg.apache.org/spec/#column-projection
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import types

from tablewright.core.errors import UnsupportedFeatureError
from tablewright.core.rewrite.conversion import default_value, leaf_converter
from tablewright.core.rewrite.dictionaries import ENCODED_TEXT
from tablewright.core.rewrite.mapped_fields import MappedField
from tablewright.core.schema.arrow import FIELD_ID_KEY, array_of, arrow_schema, arrow_type
from tablewright.core.schema.types import Field, ListType, MapType, Primitive, StructType
from tablewright.core.schema.values import Value

Constants: TypeAlias = Mapping[int, Value | None]
_Project: TypeAlias = Callable[[pa.Array, Constants], pa.Array]
_Members: TypeAlias = Callable[[Sequence[pa.Array], int, Constants], list[pa.Array]]

_ID_KEYS = (FIELD_ID_KEY, b"iceberg.id")


@dataclass(frozen=True)
class ColumnMatching:
    """A stored field id wins, unless `by_id` is off. Columns without one go by `names`.

    With `absent_is_error`, a file must have every column: no null or default stands in.
    """

    names: tuple[MappedField, ...] | None = None
    by_id: bool = True
    ignore_case: bool = False
    absent_is_error: bool = False


class Projection:
    """Raises `ValueError` if the file's columns cannot be what the table says they are.

    With `keeps_encoded`, top-level text that comes as a dictionary stays one.
    """

    def __init__(
        self,
        stored: pa.Schema,
        fields: Sequence[Field],
        matching: ColumnMatching,
        keeps_encoded: bool = False,
    ) -> None:
        self._matching = matching
        wanted_ids = {field.id for field in fields}
        found = self._identify(list(stored), matching.names)
        self.stored_columns = sorted(at for id_, (at, _) in found.items() if id_ in wanted_ids)
        self._encoded = {
            field.id
            for field in fields
            if keeps_encoded
            and field.type is Primitive.STRING
            and field.id in found
            and types.is_dictionary(stored.field(found[field.id][0]).type)
        }
        self._schema = pa.schema(
            column.with_type(ENCODED_TEXT) if field.id in self._encoded else column
            for field, column in zip(fields, arrow_schema(fields), strict=True)
        )
        self._members = self._plan_members(
            [stored.field(at) for at in self.stored_columns], fields, matching.names
        )
        self._changes_nothing = (
            not any(types.is_nested(column.type) for column in self._schema)
            and stored.equals(self._schema)
            and [found.get(field.id, (-1,))[0] for field in fields] == [*range(len(fields))]
        )

    def apply(self, batch: pa.RecordBatch, constants: Constants) -> pa.RecordBatch:
        """`batch` has the `stored_columns`. `constants` fill those that the file lacks."""
        if self._changes_nothing:
            return batch
        columns = self._members(batch.columns, batch.num_rows, constants)
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _identify(
        self, stored: Sequence[pa.Field], names: Sequence[MappedField] | None
    ) -> dict[int, tuple[int, Sequence[MappedField] | None]]:
        """By field id, the position of a stored field and the names for its children."""
        ids = [_stored_id(field) if self._matching.by_id else None for field in stored]
        if names is None and stored and all(field_id is None for field_id in ids):
            raise UnsupportedFeatureError(
                "its columns have no field ids, and the table has no name mapping "
                "(schema.name-mapping.default)"
            )
        found: dict[int, tuple[int, Sequence[MappedField] | None]] = {}
        for at, (field, field_id) in enumerate(zip(stored, ids, strict=True)):
            mapped = self._lookup(names, field.name)
            if field_id is None and mapped:
                field_id = mapped.field_id
            if field_id in found:
                raise ValueError(f"two of its columns stand for the field with id {field_id}")
            if field_id is not None:
                found[field_id] = (at, mapped.fields if mapped else None)
        return found

    def _lookup(self, names: Sequence[MappedField] | None, name: str) -> MappedField | None:
        exact = next((mapped for mapped in names or () if name in mapped.names), None)
        if exact or not self._matching.ignore_case:
            return exact
        return next((m for m in names or () if name.lower() in map(str.lower, m.names)), None)

    def _plan_members(
        self,
        stored: Sequence[pa.Field],
        fields: Sequence[Field],
        names: Sequence[MappedField] | None,
    ) -> _Members:
        found = self._identify(stored, names)
        if self._matching.absent_is_error and (absent := [f for f in fields if f.id not in found]):
            raise ValueError(f"it lacks the column '{absent[0].name}'")
        sources = [
            (found[f.id][0], self._plan(stored[found[f.id][0]].type, f, found[f.id][1]))
            if f.id in found
            else None
            for f in fields
        ]

        def members(arrays: Sequence[pa.Array], rows: int, constants: Constants) -> list[pa.Array]:
            return [
                source[1](arrays[source[0]], constants) if source else _absent(f, rows, constants)
                for f, source in zip(fields, sources, strict=True)
            ]

        return members

    def _plan(
        self, stored: pa.DataType, field: Field, names: Sequence[MappedField] | None
    ) -> _Project:
        wanted = arrow_type(field.type)
        if types.is_null(stored):
            return lambda array, _: pa.nulls(len(array), wanted)
        match field.type:
            case StructType(fields) if types.is_struct(stored):
                members = self._plan_members(list(stored), fields, names)
                return lambda array, constants: pa.StructArray.from_arrays(
                    members([*map(array.field, range(len(stored)))], len(array), constants),
                    fields=list(wanted),
                    mask=array.is_null() if array.null_count else None,
                )
            case ListType(element) if _is_list(stored):
                project = self._plan_child(stored.value_type, element, names)
                return lambda array, constants: _with_values(
                    array, wanted, lambda values: project(values, constants)
                )
            case MapType(key, value) if len(pair := _entry_types(stored)) == 2:
                keys = self._plan_child(pair[0], key, names)
                values = self._plan_child(pair[1], value, names)
                return lambda array, constants: _with_values(
                    array,
                    wanted,
                    lambda entries: pa.StructArray.from_arrays(
                        [keys(entries.field(0), constants), values(entries.field(1), constants)],
                        fields=[wanted.key_field, wanted.item_field],
                    ),
                )
        if types.is_nested(wanted) or not (convert := leaf_converter(stored, wanted)):
            raise ValueError(f"it stores '{field.name}' as {stored}, which is no {field.type}")
        if field.id in self._encoded:
            return lambda array, _: array.cast(ENCODED_TEXT)
        return lambda array, _: convert(array)

    def _plan_child(
        self, stored: pa.DataType, child: Field, names: Sequence[MappedField] | None
    ) -> _Project:
        """Writers disagree on what to call these, so their position is what counts."""
        mapped = next((m for m in names or () if m.field_id == child.id), None)
        mapped = mapped or self._lookup(names, child.name)
        return self._plan(stored, child, mapped.fields if mapped else None)


def _stored_id(field: pa.Field) -> int | None:
    metadata = field.metadata or {}
    ids = (int(metadata[key]) for key in _ID_KEYS if key in metadata)
    return next((field_id for field_id in ids if field_id >= 0), None)


def _absent(field: Field, rows: int, constants: Constants) -> pa.Array:
    if field.id in constants:
        value = array_of(field.type, [constants[field.id]])
    elif isinstance(field.type, StructType) and _holds_constant(field.type, constants):
        members = [_absent(member, 1, constants) for member in field.type.fields]
        value = pa.StructArray.from_arrays(members, fields=list(arrow_type(field.type)))
    else:
        value = default_value(field.type, field.initial_default)
    if not value.null_count:
        return value.take(np.zeros(rows, np.int32))
    if field.required and rows:
        raise ValueError(f"it lacks the required column '{field.name}', which has no default")
    return pa.nulls(rows, value.type)


def _holds_constant(struct: StructType, constants: Constants) -> bool:
    return any(
        constants.get(member.id) is not None
        or (isinstance(member.type, StructType) and _holds_constant(member.type, constants))
        for member in struct.fields
    )


def _is_list(type_: pa.DataType) -> bool:
    kinds = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    return any(kind(type_) for kind in kinds)


def _entry_types(stored: pa.DataType) -> list[pa.DataType]:
    """Avro stores a map with keys other than strings as a list of pairs."""
    if types.is_map(stored):
        return [stored.key_type, stored.item_type]
    if _is_list(stored) and types.is_struct(stored.value_type):
        return [member.type for member in stored.value_type]
    return []


def _with_values(
    array: pa.Array, wanted: pa.DataType, convert: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """A list or map array with the same offsets and nulls, around converted values."""
    if not types.is_list(array.type) and not types.is_map(array.type):
        array = array.cast(pa.list_(array.type.value_field))
    return pa.Array.from_buffers(
        wanted,
        len(array),
        array.buffers()[:2],
        offset=array.offset,
        children=[convert(array.values)],
    )
