import pytest
from hypothesis import given
from hypothesis import strategies as st

from tablewright.core.errors import InvalidArgumentError
from tablewright.core.schema.declared import declared_schema
from tablewright.core.schema.names import column_name, join_name, resolve_column, split_name

SCHEMA = declared_schema(
    """`a.b` int, a struct<b: int>, `x.y` int, Mixed int, twin int, TWIN int, `back``tick` int,
    points list<struct<x: int>>, places map<struct<zip: int>, struct<rank: int, key: int>>""",
    "iceberg",
)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("a.b", ["a", "b"]),
        ("`a.b`", ["a.b"]),
        ("`a`.`b`", ["a", "b"]),
        ("x.y", ["x.y"]),
        ("`back``tick`", ["back`tick"]),
        ("points.x", ["points", "element", "x"]),
        ("points.element.x", ["points", "element", "x"]),
        ("places.rank", ["places", "value", "rank"]),
        ("places.key", ["places", "key"]),
        ("places.key.zip", ["places", "key", "zip"]),
    ],
)
def test_a_name_resolves_to_its_path(name, levels):
    assert [field.name for field in resolve_column(SCHEMA, name)] == levels


def test_letter_case_matters_unless_told_otherwise():
    assert column_name(resolve_column(SCHEMA, "MIXED", case_sensitive=False)) == "Mixed"
    with pytest.raises(InvalidArgumentError, match=r"no column 'MIXED' \(did you mean 'Mixed'"):
        resolve_column(SCHEMA, "MIXED")


def test_an_exact_match_wins_and_two_inexact_ones_are_ambiguous():
    assert column_name(resolve_column(SCHEMA, "TWIN", case_sensitive=False)) == "TWIN"
    with pytest.raises(InvalidArgumentError, match="write 'twin' or 'TWIN'"):
        resolve_column(SCHEMA, "Twin", case_sensitive=False)


@pytest.mark.parametrize("name", ["", "a.", ".a", "a..b", "`a", "a`b`"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(InvalidArgumentError, match="not a column name"):
        resolve_column(SCHEMA, name)


@given(st.lists(st.text("a.` \né", min_size=1), min_size=1))
def test_any_levels_survive_joining_and_splitting(parts):
    assert split_name(join_name(parts)) == tuple(parts)
