"""Conditions bound to field ids. There is no NOT: it is pushed into the comparisons."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from tablewright.core.schema.types import Type
from tablewright.core.schema.values import Value


class Op(StrEnum):
    EQ = "="
    NE = "!="
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="
    IN = "IN"
    NOT_IN = "NOT IN"
    IS_NULL = "IS NULL"
    NOT_NULL = "IS NOT NULL"
    STARTS_WITH = "STARTS WITH"
    NOT_STARTS_WITH = "NOT STARTS WITH"


@dataclass(frozen=True)
class Comparison:
    """As in Spark SQL, a null matches only `IS_NULL`, and NaN is above every number.

    `values` holds neither: it is empty for the null tests, and has one value except for `IN`s.
    """

    field_id: int
    type: Type
    op: Op
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class And:
    """True without operands."""

    operands: tuple[Predicate, ...]


@dataclass(frozen=True)
class Or:
    """False without operands."""

    operands: tuple[Predicate, ...]


Predicate: TypeAlias = And | Or | Comparison
