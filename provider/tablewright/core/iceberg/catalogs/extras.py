"""Client libraries that only some catalogs need."""

from __future__ import annotations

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
