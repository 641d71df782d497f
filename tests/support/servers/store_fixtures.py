"""MinIO, Azurite and a GCS emulator, each started once with one bucket."""

import base64
import sys
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest

from tests.support.servers.processes import HOST, free_port, serving
from tests.support.servers.programs import conda_program, npm_program
from tests.support.servers.store_proxy import store_proxy

BUCKET = "lake"
REGION = "us-east-1"


@dataclass(frozen=True)
class StoreServer:
    """`properties` are PyIceberg's, and `delta_options` are deltalake's `storage_options`."""

    endpoint: str
    root: str
    access_key: str
    secret_key: str
    properties: dict
    delta_options: dict
    bucket: str = BUCKET

    def new_folder(self):
        return f"{self.root}/{uuid.uuid4().hex[:12]}"


def s3_client(server, service="s3"):
    from botocore.session import Session

    return Session().create_client(
        service,
        REGION,
        endpoint_url=server.endpoint,
        aws_access_key_id=server.access_key,
        aws_secret_access_key=server.secret_key,
    )


def azure_service(server):
    from azure.storage.blob import BlobServiceClient

    return BlobServiceClient.from_connection_string(server.properties["adls.connection-string"])


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@contextmanager
def running_minio(folder):
    port = free_port()
    endpoint, key, secret = f"http://{HOST}:{port}", "testkey", "testsecret"
    server = StoreServer(
        endpoint,
        f"s3://{BUCKET}",
        key,
        secret,
        properties={
            "s3.endpoint": endpoint,
            "s3.region": REGION,
            "s3.access-key-id": key,
            "s3.secret-access-key": secret,
        },
        delta_options={
            "aws_endpoint_url": endpoint,
            "aws_region": REGION,
            "aws_access_key_id": key,
            "aws_secret_access_key": secret,
            "aws_allow_http": "true",
        },
    )
    command = [conda_program("minio", "minio-server"), "server", folder / "data"]
    command += ["--certs-dir", folder / "certs", "--address", f"{HOST}:{port}"]
    env = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": key,
        "MINIO_ROOT_PASSWORD": secret,
    }

    def ready():
        return httpx.get(f"{endpoint}/minio/health/cluster", trust_env=False).is_success

    with serving(command, port=port, log=folder / "log", env=env, ready=ready):
        if not (folder / "data" / BUCKET).exists():
            s3_client(server).create_bucket(Bucket=BUCKET)
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("azurite"), free_port()
    account, key = "testaccount", base64.b64encode(b"a key for tests only").decode()
    endpoint = f"http://{HOST}:{port}/{account}"
    server = StoreServer(
        endpoint,
        f"abfss://{BUCKET}@{account}.dfs.core.windows.net",
        account,
        key,
        properties={
            "adls.connection-string": (
                f"DefaultEndpointsProtocol=http;AccountName={account};AccountKey={key};"
                f"BlobEndpoint={endpoint};"
            )
        },
        delta_options={
            "azure_storage_account_name": account,
            "azure_storage_account_key": key,
            # Otherwise it lists from an offset, which Azurite ignores.
            "azure_storage_use_emulator": "true",
        },
    )
    command = [npm_program("azurite-blob", "azurite@3.35.0"), "--blobHost", HOST]
    command += ["--blobPort", port, "--inMemoryPersistence", "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    env = {"AZURITE_ACCOUNTS": f"{account}:{key}"}
    with (
        serving(command, port=port, log=folder / "log", env=env, cwd=folder),
        pytest.MonkeyPatch.context() as patch,
    ):
        # Where deltalake looks for the emulator.
        patch.setenv("AZURITE_BLOB_STORAGE_URL", f"http://{HOST}:{port}")
        azure_service(server).create_container(BUCKET)
        yield server


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    """It ignores every precondition."""
    folder, port = tmp_path_factory.mktemp("gcs"), free_port()
    endpoint, token = f"http://{HOST}:{port}", "a-token-for-tests"
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", HOST]
    command += ["--port", port, "--in-memory", "--default-bucket", BUCKET, "--quiet"]
    properties = {
        "gcs.service.host": endpoint,
        "gcs.oauth2.token": token,
        "gcs.project-id": "test",
        "gcs.oauth2.token-expires-at": "4102444800000",
    }
    with serving(command, port=port, log=folder / "log", cwd=folder):
        yield StoreServer(endpoint, f"gs://{BUCKET}", "", token, properties, {})


@pytest.fixture(params=["minio", "azurite", "gcs_emulator"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxied(store):
    with store_proxy(store) as running:
        yield running
