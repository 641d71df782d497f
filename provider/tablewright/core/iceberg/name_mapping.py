"""Field ids for files that have none: https://iceberg.apache.org/spec/#name-mapping-serialization."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from tablewright.core.errors import CorruptTableError
from tablewright.core.json_text import parse_json
from tablewright.core.rewrite.mapped_fields import MappedField

NAME_MAPPING_PROPERTY = "schema.name-mapping.default"


def read_name_mapping(properties: Mapping[str, str]) -> tuple[MappedField, ...] | None:
    if NAME_MAPPING_PROPERTY not in properties:
        return None
    try:
        return _from_json(parse_json(properties[NAME_MAPPING_PROPERTY]))
    except (ValueError, TypeError, AttributeError) as error:
        raise CorruptTableError(
            f"The table property {NAME_MAPPING_PROPERTY} is not a name mapping: {error}."
        ) from None


def name_mapping_to_text(mapping: tuple[MappedField, ...]) -> str:
    return json.dumps([*map(_to_json, mapping)])


def _from_json(fields: Any) -> tuple[MappedField, ...]:
    return tuple(
        MappedField(
            field.get("field-id"),
            tuple(field.get("names") or ()),
            _from_json(field.get("fields") or ()),
        )
        for field in fields
    )


def _to_json(field: MappedField) -> dict[str, Any]:
    document: dict[str, Any] = {} if field.field_id is None else {"field-id": field.field_id}
    document["names"] = list(field.names)
    if field.fields:
        document["fields"] = [*map(_to_json, field.fields)]
    return document
