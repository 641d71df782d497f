"""The changes that a schema migration is made of."""

from tablewright.core.schema.changes import (
    AddColumn,
    AddRequiredColumn,
    Change,
    DeleteColumn,
    MakeColumnOptional,
    MoveAfter,
    MoveBefore,
    MoveFirst,
    RenameColumn,
    RequireColumn,
    SetIdentifierFields,
    UnionByNameWith,
    UpdateColumn,
    UpdateColumnDefault,
    UpdateColumnDoc,
)

__all__ = [
    "AddColumn",
    "AddRequiredColumn",
    "Change",
    "DeleteColumn",
    "MakeColumnOptional",
    "MoveAfter",
    "MoveBefore",
    "MoveFirst",
    "RenameColumn",
    "RequireColumn",
    "SetIdentifierFields",
    "UnionByNameWith",
    "UpdateColumn",
    "UpdateColumnDefault",
    "UpdateColumnDoc",
]
