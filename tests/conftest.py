import os
from pathlib import Path

import pytest

os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", SPARK_LOCAL_IP="127.0.0.1")


@pytest.fixture(scope="session")
def corpus():
    """The folder of public tables that other engines wrote."""
    folder = os.environ.get("TABLEWRIGHT_CORPUS")
    if not folder:
        pytest.skip("TABLEWRIGHT_CORPUS does not name the folder of public test tables")
    return Path(folder).resolve()
