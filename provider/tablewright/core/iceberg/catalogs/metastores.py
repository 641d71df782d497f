"""What Glue took over from the Hive Metastore: its names, table parameters and column types."""

from __future__ import annotations

from collections.abc import Mapping

from tablewright.core.errors import InvalidArgumentError, TableNotFoundError
from tablewright.core.schema.types import (
    DecimalType,
    FixedType,
    ListType,
    MapType,
    Primitive,
    StructType,
    Type,
)

METADATA_LOCATION = "metadata_location"
PREVIOUS_METADATA_LOCATION = "previous_metadata_location"

_RENAMED: Mapping[str, str] = {
    Primitive.LONG: "bigint",
    Primitive.TIME: "string",
    Primitive.UUID: "string",
    Primitive.TIMESTAMPTZ: "timestamp",
}


def split_name(table: str) -> tuple[str, str]:
    """Both metastores keep names in lower case."""
    database, _, name = table.lower().partition(".")
    if not database or not name or "." in name:
        raise InvalidArgumentError(
            "This catalog has no nested namespaces; name the table as database.table."
        )
    return database, name


def is_iceberg(parameters: Mapping[str, str]) -> bool:
    return parameters.get("table_type", "").lower() == "iceberg" and METADATA_LOCATION in parameters


def metadata_location(parameters: Mapping[str, str]) -> str:
    if not is_iceberg(parameters):
        raise TableNotFoundError(
            "This is not an Iceberg table; if it is a Delta table, name it by its location."
        )
    return parameters[METADATA_LOCATION]


def no_such_table(catalog: str) -> TableNotFoundError:
    return TableNotFoundError(f"There is no such table in the catalog '{catalog}'.")


def column_type(type_: Type, spellings: Mapping[str, str]) -> str:
    """In Hive's notation. `spellings` are one metastore's own, by Iceberg's name of the type."""
    match type_:
        case StructType():
            members = (f"{f.name}:{column_type(f.type, spellings)}" for f in type_.fields)
            return f"struct<{','.join(members)}>"
        case ListType():
            return f"array<{column_type(type_.element.type, spellings)}>"
        case MapType():
            key, value = (column_type(f.type, spellings) for f in (type_.key, type_.value))
            return f"map<{key},{value}>"
        case DecimalType():
            return f"decimal({type_.precision},{type_.scale})"
        case FixedType():
            return "binary"
    name = str(type_).partition("(")[0]
    return spellings.get(name) or _RENAMED.get(name, name)
