"""Stopping in time to commit before Airflow's `execution_timeout` interrupts a task."""

from __future__ import annotations

import time
from datetime import timedelta

_MAX_RESERVE = timedelta(minutes=10)


def working_time(execution_timeout: timedelta | None, started: float) -> timedelta | None:
    """What is left for rewriting, of a task that `started` by the monotonic clock."""
    if execution_timeout is None:
        return None
    reserve = min(execution_timeout / 4, _MAX_RESERVE)
    spent = timedelta(seconds=time.monotonic() - started)
    return max(execution_timeout - reserve - spent, timedelta(0))
