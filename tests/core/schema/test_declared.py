import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tablewright.core.errors import InvalidArgumentError
from tablewright.core.schema.declared import declared_schema, declared_type
from tablewright.core.schema.iceberg_json import schema_to_json
from tablewright.core.schema.matching import has_columns
from tests.support.migrations import NESTED


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        ("BIGINT", "long"),
        (" Integer ", "int"),
        ("double precision", "double"),
        ("decimal", "decimal(10, 0)"),
        ("NUMERIC(5)", "decimal(5, 0)"),
        ("decimal( 10,2 )", "decimal(10, 2)"),
        ("varchar(20)", "string"),
        ("fixed[16]", "fixed[16]"),
        ("array<struct<a: int>>", "list<struct<a: int>>"),
        (
            "MAP<STRING,ARRAY<STRUCT<`a b` INT, c:bigint>>>",
            "map<string, list<struct<a b: int, c: long>>>",
        ),
        ("geometry(OGC:CRS84)", "geometry"),
        ("geography(srid:4269)", "geography(srid:4269, spherical)"),
        (pa.large_list(pa.dictionary(pa.int8(), pa.string())), "list<string>"),
        (pa.map_(pa.uuid(), pa.decimal64(9, 2)), "map<uuid, decimal(9, 2)>"),
        (pa.timestamp("ms", "Europe/Paris"), "timestamptz"),
        (pa.timestamp("ns"), "timestamp_ns"),
        ({"type": "list", "element": "long"}, "list<long>"),
    ],
)
def test_types_are_read_as_iceberg_spark_and_arrow_spell_them(spelling, meaning):
    assert str(declared_type(spelling, "iceberg")) == meaning


@pytest.mark.parametrize(
    ("spelling", "on_iceberg", "on_delta"),
    [
        ("timestamp", "timestamp", "timestamptz"),
        ("array<TIMESTAMP>", "list<timestamp>", "list<timestamptz>"),
        ("timestamptz", "timestamptz", "timestamptz"),
        ("timestamp_ltz", "timestamptz", "timestamptz"),
        ("timestamp(6) with time zone", "timestamptz", "timestamptz"),
        ("timestamp_ntz", "timestamp", "timestamp"),
        (pa.timestamp("us"), "timestamp", "timestamp"),
        ("smallint", "int", "short"),
        (pa.int8(), "int", "byte"),
    ],
)
def test_a_spelling_means_what_the_tables_format_means_by_it(spelling, on_iceberg, on_delta):
    assert str(declared_type(spelling, "iceberg")) == on_iceberg
    assert str(declared_type(spelling, "delta")) == on_delta


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("strnig", "Unknown type 'strnig'.*did you mean 'string'"),
        ("decimal(39, 2)", "precision from 1 to 38"),
        ("decimal(2, 3)", "scale from 0"),
        ("int(11)", r"int does not take \(11\)"),
        ("fixed[0]", "length above zero"),
        ("array<int", "expected '>' but found the end"),
        ("int int", "expected the end"),
        ("struct<>", "expected a column name"),
        ("struct<a: int, a: long>", "declared twice"),
        ("struct<a: int default 'x'>", "not a valid int"),
        ("array<" * 60 + "int" + ">" * 60, "nested more than"),
        (pa.uint64(), "uint64 has no equivalent"),
        ({"type": "list"}, "lacks the key 'element'"),
        (int, "must be text"),
    ],
)
def test_a_bad_type_is_explained(spelling, message):
    with pytest.raises(InvalidArgumentError, match=message):
        declared_type(spelling, "iceberg")


def test_a_schema_is_the_same_in_all_its_forms():
    columns = "id bigint NOT NULL COMMENT 'it''s, odd', geo struct<x: array<double>>"
    schema = declared_schema(columns, "iceberg")
    arrow = pa.schema(
        [
            pa.field("id", pa.int64(), nullable=False, metadata={"doc": "it's, odd"}),
            ("geo", pa.struct([("x", pa.list_(pa.float64()))])),
        ]
    )
    document = schema_to_json(schema)
    texts = (json.dumps(document), str(document))
    for form in (arrow, document, *texts, f"struct<{columns}>", f"({columns},) -- x"):
        assert declared_schema(form, "iceberg") == schema


def test_identifier_fields_follow_the_ids_that_were_given():
    fields = [{"id": 9, "name": "a", "type": "int"}, {"id": 1, "name": "b", "type": "int"}]
    schema = declared_schema({"fields": fields, "identifier-field-ids": [1]}, "iceberg")
    assert [schema.name_of(each) for each in schema.identifier_field_ids] == ["b"]


TOKENS = ["a", "int", "struct", "map", "array", "decimal", "geography", "fixed", "default", "not"]
TOKENS += ["null", "comment", "'x'", "'", "`", "1", "-1.5", "{", *"<>()[],: "]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(TOKENS), max_size=12).map(" ".join))
def test_any_text_gives_a_schema_or_a_sentence(text):
    try:
        outcome = f"{declared_schema(f'a {text}', 'iceberg').struct}."
    except InvalidArgumentError as error:
        outcome = str(error)
    assert outcome.endswith(".")


@pytest.mark.parametrize(
    ("columns", "present"),
    [
        ({"id": "INTEGER", "geo.lat": None, "points.x": "int"}, True),
        ({"geo": "struct<lon: float, lat: float>", "counts": "array<int>"}, True),
        ({"id": "long"}, False),
        ({"geo": "struct<lat: float>"}, False),
        ({"counts": "array<long>"}, False),
        ({"id": None, "country": None}, False),
    ],
)
def test_columns_are_present_only_with_their_types(columns, present):
    assert has_columns(NESTED, columns, "iceberg") is present


def test_a_misspelt_type_fails_without_waiting_for_its_column():
    with pytest.raises(InvalidArgumentError, match="Unknown type"):
        has_columns(NESTED, {"absent": None, "country": "strnig"}, "iceberg")
