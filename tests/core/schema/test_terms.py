import pytest

from tablewright.core.errors import InvalidArgumentError
from tablewright.core.schema.terms import (
    Ordering,
    PartitionTerm,
    SortTerm,
    Term,
    parse_ordering,
    parse_partition_term,
)


@pytest.mark.parametrize(
    ("text", "column", "transform", "name"),
    [
        ("region", "region", "identity", None),
        (" identity( geo.city ) ", "geo.city", "identity", None),
        ("DAYS(ts)", "ts", "day", None),
        ("date(ts)", "ts", "day", None),
        ("date_hour(ts)", "ts", "hour", None),
        ("Years (ts)", "ts", "year", None),
        ("bucket(16, id)", "id", "bucket[16]", None),
        ("bucket(id,16)", "id", "bucket[16]", None),
        ("bucket[16](id)", "id", "bucket[16]", None),
        ("bucket(16, `7`)", "7", "bucket[16]", None),
        ("truncate(4, message) AS prefix", "message", "truncate[4]", "prefix"),
        ('month("order, date") as `a b`', "order, date", "month", "a b"),
        ("void(`a.b`.größe)", "`a.b`.größe", "void", None),
    ],
)
def test_partition_fields_are_read_in_each_engines_spelling(text, column, transform, name):
    assert parse_partition_term(text) == PartitionTerm(Term(column, transform), name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dya(ts)", "Unknown transform 'dya'.*did you mean 'day'"),
        ("bucket(id)", r"form bucket\(16, column\)"),
        ("bucket(4, 5)", r"form bucket\(16, column\)"),
        ("bucket(4, a, b)", r"form bucket\(16, column\)"),
        ("day(3, ts)", r"form day\(column\)"),
        ("day()", r"form day\(column\)"),
        ("bucket(0, id)", "from 1 to"),
        ("truncate(-1, id)", "from 1 to"),
        ("bucket(2147483648, id)", "from 1 to"),
        ("day(ts", "not a partition field"),
        ("day(month(ts))", "not a partition field"),
        ("a b", "not a partition field"),
        ("", "not a partition field"),
    ],
)
def test_a_bad_partition_field_is_explained(text, message):
    with pytest.raises(InvalidArgumentError, match=message):
        parse_partition_term(text)


def test_nulls_follow_the_direction_unless_placed():
    assert parse_ordering("region, bucket(4, id) desc,\nts DESC NULLS FIRST, x nulls last") == (
        Ordering(
            (
                SortTerm(Term("region"), descending=False, nulls_first=True),
                SortTerm(Term("id", "bucket[4]"), descending=True, nulls_first=False),
                SortTerm(Term("ts"), descending=True, nulls_first=True),
                SortTerm(Term("x"), descending=False, nulls_first=False),
            )
        )
    )


def test_zorder_lists_columns():
    assert parse_ordering("ZORDER(x, geo.y)") == Ordering(
        (SortTerm(Term("x")), SortTerm(Term("geo.y"))), zorder=True
    )


@pytest.mark.parametrize("text", ["", "a,", "a up", "zorder()", "a, zorder(x)", "zorder(day(ts))"])
def test_a_bad_sort_order_is_refused(text):
    with pytest.raises(InvalidArgumentError):
        parse_ordering(text)


@pytest.mark.parametrize(
    "text", ["`a b`.c desc, truncate(2, `1`), `x.y`.`p q`", "zorder(`a,b`, c)"]
)
def test_an_ordering_reads_back_from_its_own_text(text):
    ordering = parse_ordering(text)
    assert parse_ordering(str(ordering)) == ordering
