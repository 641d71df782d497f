"""Stored reports, put together by table and by DAG run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from tablewright.visibility.reports import Health, TableReport

STATES = ("failed", "due", "healthy", "unknown")


@dataclass(frozen=True)
class Entry:
    """A report, and the task that stored it."""

    report: TableReport
    stored_at: datetime
    dag_id: str
    run_id: str
    task_id: str
    map_index: int


@dataclass(frozen=True)
class Run:
    """One DAG run's entries for one table, the oldest first."""

    entries: list[Entry]

    @property
    def last(self) -> Entry:
        return self.entries[-1]

    @property
    def status(self) -> str:
        statuses = {entry.report.status for entry in self.entries}
        return next(s for s in ("failed", "maintained", "dry_run", "unchanged") if s in statuses)

    @property
    def before(self) -> Health | None:
        return next(filter(None, (entry.report.before for entry in self.entries)), None)

    @property
    def after(self) -> Health | None:
        return next(filter(None, (entry.report.after for entry in self.entries[::-1])), None)


@dataclass(frozen=True)
class History:
    """A table's entries, the newest first."""

    label: str
    entries: list[Entry]

    @cached_property
    def runs(self) -> list[Run]:
        by_run = defaultdict(list)
        for entry in self.entries:
            by_run[entry.dag_id, entry.run_id].append(entry)
        return [Run(entries[::-1]) for entries in by_run.values()]

    @property
    def format(self) -> str | None:
        return next(filter(None, (entry.report.format for entry in self.entries)), None)

    @cached_property
    def measured(self) -> Entry | None:
        return next((e for e in self.entries if e.report.after or e.report.before), None)

    @property
    def health(self) -> Health | None:
        """Unknown if it was taken before work whose outcome was not measured."""
        if not self.measured:
            return None
        report = self.measured.report
        return report.after or (None if report.status == "maintained" else report.before)

    @cached_property
    def error(self) -> str | None:
        """A dry run that succeeds does not put right a real one that failed."""
        run = next((run for run in self.runs if run.status != "dry_run"), Run([]))
        return next(filter(None, (entry.report.error for entry in run.entries)), None)

    @property
    def state(self) -> str:
        if self.error:
            return "failed"
        if not self.health:
            return "unknown"
        return "due" if self.health.due else "healthy"

    @property
    def maintained_at(self) -> datetime | None:
        return next((e.stored_at for e in self.entries if e.report.status == "maintained"), None)

    @property
    def stages(self) -> dict[str, Health]:
        """Before and after the latest maintenance, and now if the table has moved on."""
        run = next((run for run in self.runs if run.before and run.after), None)
        stages = {}
        if run and run.before and run.after:
            stages = {"Before": run.before, "After": run.after}
        after = stages.get("After")
        if self.health and not (after and after.size_histogram == self.health.size_histogram):
            stages["Now"] = self.health
        return stages


def histories_of(entries: Iterable[Entry]) -> list[History]:
    """Takes the newest first. Tables that need attention come first."""
    by_table = defaultdict(list)
    for entry in entries:
        by_table[entry.report.table].append(entry)
    histories = (History(label, found) for label, found in by_table.items())
    return sorted(histories, key=lambda each: (STATES.index(each.state), each.label))
