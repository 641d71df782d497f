"""Finding a field's values in a batch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import pyarrow as pa

from tablewright.core.schema.types import Field, FieldPath, children


def column_at(batch: pa.RecordBatch, fields: Sequence[Field], path: FieldPath) -> pa.Array:
    """From a batch that starts with `fields`. Null under a null struct; flat under a list."""
    array = batch.column(_position(fields, path[0]))
    for parent, child in itertools.pairwise(path):
        if pa.types.is_map(array.type):
            entries = pa.struct([array.type.key_field, array.type.item_field])
            array = array.cast(pa.list_(pa.field("entries", entries, nullable=False))).flatten()
        if pa.types.is_list(array.type):
            array = array.flatten()
        else:
            array = array.flatten()[_position(children(parent.type), child)]
    return array


def _position(fields: Sequence[Field], wanted: Field) -> int:
    return next(at for at, field in enumerate(fields) if field.id == wanted.id)
