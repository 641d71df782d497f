"""Our types and single values as Arrow's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa

from tablewright.core.errors import UnsupportedFeatureError
from tablewright.core.schema.types import (
    DecimalType,
    Field,
    FixedType,
    ListType,
    MapType,
    OpaqueType,
    Primitive,
    StructType,
    Type,
)
from tablewright.core.schema.values import Value

FIELD_ID_KEY = b"PARQUET:field_id"

ARROW_PRIMITIVES: dict[Primitive, pa.DataType] = {
    Primitive.UNKNOWN: pa.null(),
    Primitive.BOOLEAN: pa.bool_(),
    Primitive.BYTE: pa.int8(),
    Primitive.SHORT: pa.int16(),
    Primitive.INT: pa.int32(),
    Primitive.LONG: pa.int64(),
    Primitive.FLOAT: pa.float32(),
    Primitive.DOUBLE: pa.float64(),
    Primitive.DATE: pa.date32(),
    Primitive.TIME: pa.time64("us"),
    Primitive.TIMESTAMP: pa.timestamp("us"),
    Primitive.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    Primitive.TIMESTAMP_NS: pa.timestamp("ns"),
    Primitive.TIMESTAMPTZ_NS: pa.timestamp("ns", "UTC"),
    Primitive.STRING: pa.string(),
    # Few kernels take Arrow's UUID extension, so the annotation is added to the Parquet footer.
    Primitive.UUID: pa.binary(16),
    Primitive.BINARY: pa.binary(),
}


def arrow_type(type_: Type) -> pa.DataType:
    match type_:
        case Primitive():
            return ARROW_PRIMITIVES[type_]
        case DecimalType():
            return pa.decimal128(type_.precision, type_.scale)
        case FixedType():
            return pa.binary(type_.length)
        case StructType():
            return pa.struct([arrow_field(member) for member in type_.fields])
        case ListType():
            return pa.list_(arrow_field(type_.element))
        case MapType():
            return pa.map_(arrow_field(type_.key), arrow_field(type_.value))
        case OpaqueType():
            raise UnsupportedFeatureError(f"Values of type {type_} cannot be read or rewritten.")


def arrow_field(field: Field) -> pa.Field:
    return pa.field(field.name, arrow_type(field.type), nullable=not field.required)


def arrow_schema(fields: Iterable[Field]) -> pa.Schema:
    return pa.schema([arrow_field(field) for field in fields])


def array_of(type_: Type, values: Sequence[Value | None]) -> pa.Array:
    if isinstance(type_, DecimalType):
        unscaled = [
            None if value is None else int(value).to_bytes(16, "little", signed=True)
            for value in values
        ]
        return pa.array(unscaled, pa.binary(16)).view(arrow_type(type_))
    return pa.array(values, arrow_type(type_))


def values_of(array: pa.Array) -> list[Value | None]:
    """The inverse of `array_of`, for a few values such as partition keys. Never for rows."""
    if pa.types.is_decimal128(array.type):
        return [
            None if data is None else int.from_bytes(data, "little", signed=True)
            for data in array.view(pa.binary(16)).to_pylist()
        ]
    if pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return list(array.to_pylist())
