"""How a rewrite notices that it was cancelled, or that its time is up."""

from __future__ import annotations

from tablewright.core.control import RunControl
from tablewright.core.errors import CancelledError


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
