"""Client libraries that only some catalogs and stores need."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tablewright.core.errors import UnsupportedFeatureError


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UnsupportedFeatureError(
            f"{feature} needs a library that is missing ({error.name or extra}); "
            f"run pip install 'airflow-provider-tablewright[{extra}]'."
        ) from None


def quiet_sdk_logs() -> None:
    """At DEBUG, which a task inherits from Airflow, they log signed headers and their tokens."""
    for name in ("adlfs", "aiobotocore", "azure", "botocore", "gcsfs", "google.auth", "s3fs"):
        sdk_log = logging.getLogger(name)
        if sdk_log.level == logging.NOTSET and sdk_log.isEnabledFor(logging.DEBUG):
            sdk_log.setLevel(logging.INFO)
