import pytest
from airflow.sdk.exceptions import AirflowNotFoundException

from tablewright.errors import InvalidArgumentError, StorageError
from tablewright.hooks import TableHook
from tests.support.servers.gateways import dead_port
from tests.support.shop import CATALOG


def test_the_uri_may_be_an_extra_and_the_host_overrides_it(shop, define_connection):
    define_connection(CATALOG, extra={"type": "sql", "uri": shop.uri, "echo": False})
    assert TableHook().open_table(shop.events).format == "iceberg"

    define_connection(CATALOG, host=shop.uri, extra={"type": "sql", "uri": "sqlite:///absent.db"})
    assert TableHook().open_table(shop.events).format == "iceberg"


def test_the_workers_own_pyiceberg_settings_are_ignored(shop, define_connection, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", shop.uri)
    define_connection("lake", extra={"type": "sql"})

    with pytest.raises(InvalidArgumentError, match="has no uri"):
        TableHook(iceberg_conn_id="lake").open_table("shop.events")


def test_a_location_needs_no_connection(shop):
    assert TableHook(iceberg_conn_id="undefined").open_table(shop.orders).format == "delta"


def test_an_undefined_connection_is_named_with_the_remedy():
    with pytest.raises(AirflowNotFoundException, match="'undefined' is not defined; create it"):
        TableHook(iceberg_conn_id="undefined").open_table("shop.events")


def test_a_connection_of_another_type_is_refused(define_connection):
    define_connection("warehouse", conn_type="postgres")

    with pytest.raises(InvalidArgumentError, match="has the type postgres"):
        TableHook(iceberg_conn_id="warehouse").open_table("shop.events")


def test_the_default_catalog_type_is_rest_and_its_failure_holds_no_secret(define_connection):
    with dead_port(silent=False) as port:
        host = f"http://127.0.0.1:{port}/"
        define_connection("lake", host=host, login="client", password="s3cret")

        with pytest.raises(StorageError, match="Cannot reach the catalog 'lake'") as failure:
            TableHook(iceberg_conn_id="lake").open_table("shop.events")
    assert "s3cret" not in str(failure.value)
