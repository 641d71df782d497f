"""Schemas in Iceberg's JSON form: https://iceberg.apache.org/spec/#schemas.

Parsing raises `ValueError`; the caller knows whether a table or a user is to blame.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tablewright.core.schema.stored_types import check_stored_types
from tablewright.core.schema.types import (
    DecimalType,
    Field,
    FixedType,
    ListType,
    MapType,
    OpaqueType,
    Primitive,
    Schema,
    StructType,
    Type,
    walk,
)

_PRIMITIVES = {
    primitive.value: primitive
    for primitive in Primitive
    if primitive not in (Primitive.BYTE, Primitive.SHORT)
}
_FIELD_KEYS = {"id", "name", "required", "type", "doc", "initial-default", "write-default"}
_SCHEMA_KEYS = {"type", "schema-id", "identifier-field-ids", "fields"}


def schema_from_json(document: Mapping[str, Any]) -> Schema:
    try:
        struct = type_from_json(document)
    except KeyError as error:
        raise ValueError(f"a type or field in the schema lacks {error}") from None
    except (TypeError, AttributeError, OverflowError):
        raise ValueError("the schema is not in Iceberg's JSON form") from None
    if not isinstance(struct, StructType):
        raise ValueError(f"a schema must be a struct, not {struct}")
    check_stored_types(struct)
    schema = Schema(
        struct.fields,
        document.get("schema-id", 0),
        tuple(document.get("identifier-field-ids") or ()),
        {key: value for key, value in document.items() if key not in _SCHEMA_KEYS},
    )
    if not all(isinstance(id_, int) for id_ in (schema.schema_id, *schema.identifier_field_ids)):
        raise ValueError("the schema's id and its identifier field ids must be whole numbers")
    if len(schema.paths) != sum(1 for _ in walk(struct)):
        raise ValueError("the schema uses a field id twice")
    return schema


def type_from_json(document: Any) -> Type:
    if isinstance(document, str):
        return _named_type(document)
    match document["type"]:
        case "struct":
            return StructType(tuple(map(_field_from_json, document["fields"])))
        case "list":
            return ListType(_member(document, "element", document["element-required"]))
        case "map":
            key = _member(document, "key", True)
            return MapType(key, _member(document, "value", document["value-required"]))
    raise ValueError(f"'{document['type']}' is not struct, list or map")


def _named_type(name: str) -> Type:
    spelling = re.sub(r"\s", "", name.lower())
    if match := re.fullmatch(r"decimal\((\d+),(\d+)\)", spelling):
        return DecimalType(int(match[1]), int(match[2]))
    if match := re.fullmatch(r"fixed\[(\d+)\]", spelling):
        return FixedType(int(match[1]))
    return _PRIMITIVES.get(spelling) or OpaqueType(name)


def _member(container: Mapping[str, Any], name: str, required: bool) -> Field:
    return Field(int(container[f"{name}-id"]), name, type_from_json(container[name]), required)


def _field_from_json(document: Mapping[str, Any]) -> Field:
    return Field(
        int(document["id"]),
        document["name"],
        type_from_json(document["type"]),
        document["required"],
        document.get("doc"),
        document.get("initial-default"),
        document.get("write-default"),
        {key: value for key, value in document.items() if key not in _FIELD_KEYS},
    )


def schema_to_json(schema: Schema) -> dict[str, Any]:
    document: dict[str, Any] = {"type": "struct", "schema-id": schema.schema_id}
    if schema.identifier_field_ids:
        document["identifier-field-ids"] = list(schema.identifier_field_ids)
    return {**document, "fields": [*map(_field_to_json, schema.fields)], **schema.extra}


def type_to_json(type_: Type) -> Any:
    match type_:
        case StructType():
            return {"type": "struct", "fields": [*map(_field_to_json, type_.fields)]}
        case ListType(element):
            return {
                "type": "list",
                "element-id": element.id,
                "element": type_to_json(element.type),
                "element-required": element.required,
            }
        case MapType(key, value):
            return {
                "type": "map",
                "key-id": key.id,
                "key": type_to_json(key.type),
                "value-id": value.id,
                "value": type_to_json(value.type),
                "value-required": value.required,
            }
    return str(type_)


def _field_to_json(field: Field) -> dict[str, Any]:
    optional = {
        "doc": field.doc,
        "initial-default": field.initial_default,
        "write-default": field.write_default,
    }
    return {
        "id": field.id,
        "name": field.name,
        "required": field.required,
        "type": type_to_json(field.type),
        **{key: value for key, value in optional.items() if value is not None},
        **field.extra,
    }
