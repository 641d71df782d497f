from contextlib import ExitStack

import pytest


@pytest.fixture
def running():
    """Enters a server's context for the length of the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def waits(monkeypatch):
    """The seconds that would have been slept."""
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    return slept
