"""How Tablewright's errors end an Airflow task."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowFailException

from tablewright.core.errors import TablewrightError


@contextmanager
def skipping_futile_retries() -> Iterator[None]:
    """Fail the task for good on an error that running it again cannot cure."""
    try:
        yield
    except TablewrightError as error:
        if error.retryable:
            raise
        raise AirflowFailException(str(error)) from error
