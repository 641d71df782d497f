import sys

import pytest
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from tablewright.errors import InvalidArgumentError, UnsupportedFeatureError
from tablewright.hooks import TableHook
from tablewright.hooks.storage import storage_properties


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"login": "lake", "password": "k"}, {"account-name": "lake", "account-key": "k"}),
        ({"extra": '{"connection_string": "c"}'}, {"connection-string": "c"}),
        (
            {"host": "lake", "login": "app", "password": "s", "extra": '{"tenant_id": "t"}'},
            {"account-name": "lake", "tenant-id": "t", "client-id": "app", "client-secret": "s"},
        ),
        (
            {"extra": '{"extra__wasb__sas_token": "https://lake.dfs.core.windows.net/?sig=x"}'},
            {
                "account-name": "lake",
                "account-host": "https://lake.blob.core.windows.net",
                "sas-token": "sig=x",
            },
        ),
        ({"extra": '{"managed_identity_client_id": "m"}'}, {"client-id": "m"}),
    ],
)
def test_each_way_to_sign_in_to_azure_is_read(fields, expected):
    source = storage_properties(Connection(conn_id="lake", conn_type="wasb", **fields))

    assert source("abfss://c@lake/t") == {f"adls.{key}": value for key, value in expected.items()}


def test_a_connection_that_cannot_serve_is_named_with_the_remedy(define_connection, monkeypatch):
    def open_with(conn_id):
        TableHook(storage_conn_id=conn_id).open_table("s3://bucket/table")

    for conn_type in ("postgres", "wasb", "google_cloud_platform"):
        define_connection(conn_type, conn_type=conn_type)
    monkeypatch.setitem(sys.modules, "airflow.providers.google.common.hooks.base_google", None)

    with pytest.raises(AirflowNotFoundException, match="'undefined' is not defined; create it"):
        open_with("undefined")
    with pytest.raises(InvalidArgumentError, match="has the type postgres"):
        open_with("postgres")
    with pytest.raises(InvalidArgumentError, match="is for Azure Storage, where s3://"):
        open_with("wasb")
    with pytest.raises(UnsupportedFeatureError, match="install apache-airflow-providers-google"):
        open_with("google_cloud_platform")


def test_a_local_table_is_untouched_by_a_storage_connection(shop, define_connection):
    define_connection("lake", conn_type="wasb")

    assert TableHook(storage_conn_id="lake").open_table(shop.orders).inspect().data_files == 5
