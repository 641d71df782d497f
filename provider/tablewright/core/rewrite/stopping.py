"""How a rewrite notices that it was cancelled, or that its time is up, while it waits."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from tablewright.core.control import RunControl
from tablewright.core.errors import CancelledError

Result = TypeVar("Result")

_GLANCE_SECONDS = 0.1


class TimeUpError(CancelledError):
    """The time limit has passed. Groups that finished before it can still be committed."""


def check_time(control: RunControl) -> None:
    """Raises on a cancellation too."""
    control.check()
    if control.is_time_up:
        raise TimeUpError(
            "No file group could be finished within time_limit; raise it, "
            "or lower max_file_group_size."
        )


def result_unless_stopped(future: Future[Result], check: Callable[[], None]) -> Result:
    """If `check` raises, the work is left to end by itself."""
    while not (future.done() or wait([future], _GLANCE_SECONDS).done):
        check()
    return future.result()
