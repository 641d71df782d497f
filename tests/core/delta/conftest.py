import pytest


@pytest.fixture
def root(tmp_path):
    """Where the test's table lies."""
    return tmp_path / "table"
