"""Names and values cannot escape a path, a SQL statement or a URL."""

from contextlib import ExitStack
from urllib.parse import unquote

import pyarrow as pa
import pytest

from tablewright import open_table
from tablewright.changes import AddColumn, RenameColumn
from tablewright.core.schema.names import quote
from tablewright.errors import InvalidArgumentError, TableNotFoundError
from tests.support import delta
from tests.support.cleanup import backdate, names_in
from tests.support.iceberg import Lake, local_path
from tests.support.servers.scripted_rest import COMMIT, ScriptedRest

VALUES = [
    "..",
    "../../../up",
    "/root",
    "a\\..\\b",
    "%2e%2e%2f",
    "a?b#c",
    "*[x]",
    "it's",
    "\n",
    "é" * 300,
]
COLUMNS = ["../../up", "/root", "_hidden", ".dot", "_a/b c", "x' OR '1'='1"]
NAMES = [
    "t' OR '1'='1",
    "t'; DROP TABLE iceberg_tables; --",
    "%",
    "_",
    "a?b=c#d",
    "%2e%2e",
    "a\r\nb",
]


def literal(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


@pytest.mark.parametrize("column", COLUMNS)
def test_iceberg_partitions_stay_one_folder_below_the_data_folder(tmp_path, column):
    lake = Lake(tmp_path, pa.schema({"text": pa.string()}))
    lake.append(*((value,) for value in VALUES))
    table = open_table("db.t", catalog="test", catalog_properties={"uri": lake.uri})
    table.migrate_schema([RenameColumn("text", column)], migration_id="rename")
    table.evolve_partition_spec([quote(column)])

    table.compact(rewrite_all=True)
    backdate(tmp_path)
    table.remove_orphan_files()

    files = [local_path(entry.data_file.file_path).resolve() for entry in lake.entries()]
    assert [file.parents[1] for file in files] == len(VALUES) * [tmp_path / "db/t/data"]
    assert sorted(lake.rows()) == sorted((value,) for value in VALUES)
    for value in (*VALUES, "x' OR '1'='1"):
        assert table.has_partition(f"{quote(column)} = {literal(value)}") == (value in VALUES)


@pytest.mark.parametrize("column", COLUMNS)
def test_delta_partitions_stay_inside_the_table(tmp_path, column):
    root = tmp_path / "a/b/table"
    root.mkdir(parents=True)
    columns = (delta.column("id", "long"), delta.column(column, "string"))
    adds = [
        delta.add_rows(root, {"id": [id_]}, partitionValues={column: value})
        for id_, value in enumerate(VALUES)
    ]
    delta.commit(root, delta.protocol(), delta.metadata(*columns, partitioned_by=[column]), *adds)
    rows = delta.read_rows(root)

    open_table(root).compact(rewrite_all=True)
    backdate(root)
    open_table(root).vacuum()

    files = [(root / unquote(add["path"])).resolve() for add in delta.committed(root, "add")]
    assert [root in file.parents[:2] for file in files] == len(VALUES) * [True]
    assert len(names_in(tmp_path)) == len(names_in(root))
    assert delta.read_rows(root) == rows


@pytest.mark.parametrize("name", NAMES)
def test_a_table_name_is_only_a_value_in_the_sql_catalog(tmp_path, name):
    lake = Lake(tmp_path)
    catalog = {"catalog": "test", "catalog_properties": {"uri": lake.uri}}
    with pytest.raises(TableNotFoundError):
        open_table(f"db.{name}", **catalog)
    lake.catalog.create_table(("db", name), lake.theirs.schema(), f"file://{tmp_path}/other")

    open_table(f"db.{name}", **catalog).migrate_schema([AddColumn("new", "int")], migration_id="a")

    assert lake.catalog.load_table(("db", name)).schema().column_names[-1] == "new"
    assert "new" not in lake.theirs.schema().column_names


@pytest.fixture
def rest():
    with ExitStack() as stack:
        yield ScriptedRest(stack.enter_context)


def test_a_name_is_one_segment_of_a_rest_url(rest):
    catalog = rest.catalog()
    names = [*NAMES, "a/b", "//host/x", "a\\b", "é"]
    for name in names:
        catalog.commit(f"{name}.{name}", catalog.load(f"{name}.{name}"), COMMIT)

    paths = [[*map(unquote, request.target.split("/"))] for request in rest.seen["commit"]]
    assert paths == [["", "v1", "namespaces", name, "tables", name] for name in names]
    assert not any(request.query for request in rest.seen["commit"])


@pytest.mark.parametrize("name", ["db...", "...t", "db..t", ".."])
def test_dots_cannot_climb_a_rest_url(rest, name):
    with pytest.raises(InvalidArgumentError):
        rest.catalog().load(name)
    assert not rest.seen["load"]
