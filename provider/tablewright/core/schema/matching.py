"""Whether a schema has the columns that someone waits for."""

from __future__ import annotations

from collections.abc import Mapping

from tablewright.core.schema.declared import declared_type
from tablewright.core.schema.names import find_column
from tablewright.core.schema.types import Schema, Type, children, is_nested


def has_columns(schema: Schema, columns: Mapping[str, str | None], format: str) -> bool:
    """`columns` maps names to types, or to `None` for any type. Nullability is not compared."""
    # Read first, so that a misspelt type fails at once and does not wait for its column.
    wanted = {
        name: None if given is None else declared_type(given, format)
        for name, given in columns.items()
    }
    return all(
        (path := find_column(schema, name, case_sensitive=format == "iceberg")) is not None
        and (type_ is None or _same_shape(path[-1].type, type_))
        for name, type_ in wanted.items()
    )


def _same_shape(actual: Type, wanted: Type) -> bool:
    if not is_nested(actual) or type(actual) is not type(wanted):
        return actual == wanted
    members = {member.name: member.type for member in children(actual)}
    return len(members) == len(children(wanted)) and all(
        member.name in members and _same_shape(members[member.name], member.type)
        for member in children(wanted)
    )
