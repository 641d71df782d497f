"""Progress bars, which leave the terminal as they found it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from tablewright.core.control import Progress


@contextmanager
def showing_bars(console: Console) -> Iterator[Callable[[Progress], None]]:
    display = bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}", markup=False),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    planning = display.add_task("Planning", total=None, count="")
    steps: dict[str, bars.TaskID] = {}

    def update(progress: Progress) -> None:
        count = f"{progress.done:,} of {progress.total:,} {progress.unit}"
        if progress.step not in steps:
            display.update(planning, visible=False)
            steps[progress.step] = display.add_task(progress.step, total=None, count=count)
        bar = steps[progress.step]
        if progress.done < display.tasks[bar].completed:
            # A policy takes the same step again on its next table.
            display.reset(bar)
        display.update(bar, completed=progress.done, total=progress.total, count=count)

    with display:
        yield update
