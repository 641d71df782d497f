import shutil
from pathlib import Path

import pytest
from pyiceberg.types import StringType

from tablewright import RunControl, open_table
from tablewright.errors import (
    CancelledError,
    InvalidArgumentError,
    TableNotFoundError,
    UnsupportedFeatureError,
)
from tests.support.shop import CATALOG, COMMITS


def open_events(shop):
    return open_table(shop.events, catalog=CATALOG, catalog_properties={"uri": shop.uri})


@pytest.mark.parametrize(
    "spell",
    [
        Path,
        lambda location: f" {location}/ ",
        lambda location: f"file://{location}/",
        lambda location: f"file:{location}",
        lambda _: "./orders",
        lambda _: "orders/",
        lambda _: Path("orders"),
    ],
)
def test_a_location_opens_however_it_is_spelt(shop, monkeypatch, spell):
    monkeypatch.chdir(shop.folder)

    table = open_table(spell(shop.orders))

    assert table.name.endswith(shop.orders)
    assert (table.format, len(table.files())) == ("delta", COMMITS)


def test_a_name_is_found_through_pyicebergs_variables(shop, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", shop.uri)

    with pytest.raises(TableNotFoundError, match=f"has one in the catalog named '{CATALOG}'"):
        open_table(shop.events, catalog="lake")


def test_a_folder_with_both_kinds_of_metadata_is_a_delta_table(shop):
    iceberg_folder = shop.load_events().location().removeprefix("file://")
    assert open_table(iceberg_folder).format == "iceberg"

    shutil.copytree(f"{iceberg_folder}/metadata", f"{shop.orders}/metadata")

    assert open_table(shop.orders).format == "delta"


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        ("", InvalidArgumentError, "table must be a name"),
        (None, InvalidArgumentError, "table must be a name"),
        ("orders", InvalidArgumentError, "such as db.orders, nor a location, such as ./orders"),
        ("./absent", TableNotFoundError, "absent: There is no Iceberg or Delta table"),
        ("hdfs://lake/orders", UnsupportedFeatureError, "hdfs:// storage is not supported"),
    ],
)
def test_what_is_not_a_table_is_explained(table, error, message):
    with pytest.raises(error, match=message):
        open_table(table)


def test_an_open_table_sees_later_commits(shop):
    table = open_events(shop)
    assert not table.has_columns("note")

    shop.load_events().update_schema().add_column("note", StringType()).commit()

    assert table.has_columns("{'note': 'string'}")
    assert table.inspect().columns[-1].name == "note"


def test_an_operation_of_the_other_format_names_the_right_one(shop):
    iceberg, delta = open_events(shop), open_table(shop.orders)

    with pytest.raises(UnsupportedFeatureError, match=r"^shop\.events: .*CompactTableOperator"):
        iceberg.create_checkpoint()
    with pytest.raises(UnsupportedFeatureError, match="CompactionNeededSensor"):
        iceberg.latest_checkpoint_version()
    with pytest.raises(UnsupportedFeatureError, match=r"orders: .*CompactTableOperator"):
        delta.evolve_partition_spec(["region"])


def test_a_misspelt_option_gets_a_suggestion(shop):
    with pytest.raises(InvalidArgumentError, match="did you mean 'min_input_files'"):
        open_table(shop.orders).compact(min_input_file=2)


def test_a_cancelled_operation_changes_nothing(shop):
    table, control = open_table(shop.orders), RunControl()
    before = shop.contents()
    control.cancel()

    with pytest.raises(CancelledError):
        table.create_checkpoint(control=control)
    assert shop.contents() == before
