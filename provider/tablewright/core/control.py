"""How a caller stops a running operation, and hears of its progress."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from tablewright.core.errors import CancelledError


@dataclass(frozen=True)
class Progress:
    """`done` of `total` `unit`s of a step, such as 3 of 7 groups rewritten."""

    step: str
    done: int
    total: int
    unit: str


@dataclass(frozen=True)
class RunControl:
    """`cancel` may be called from any thread. `on_progress` runs on the operation's own."""

    on_progress: Callable[[Progress], None] | None = None
    _cancelled: threading.Event = field(default_factory=threading.Event, init=False, repr=False)

    def cancel(self) -> None:
        self._cancelled.set()

    def check(self) -> None:
        """Called between batches and before a commit."""
        if self._cancelled.is_set():
            raise CancelledError("The operation was cancelled before its next commit.")

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()

    def report(self, step: str, done: int, total: int, unit: str) -> None:
        if self.on_progress:
            self.on_progress(Progress(step, done, total, unit))
