"""The `where` option: a condition in Spark SQL, bound to a schema."""

from __future__ import annotations

from tablewright.core.predicates.model import Predicate
from tablewright.core.schema.types import Schema


def parse_where(text: str, schema: Schema) -> Predicate:
    # sqlglot takes a tenth of a second to import, and most runs have no condition.
    from tablewright.core.predicates.sql import bind_condition

    return bind_condition(text, schema)
