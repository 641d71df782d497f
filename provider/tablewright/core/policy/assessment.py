"""Whether a step is due on a table, from its metadata alone."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from tablewright.core.control import RunControl
from tablewright.core.errors import MissingFileError
from tablewright.core.json_text import parse_json
from tablewright.core.options.expire_snapshots import ExpireSnapshotsOptions
from tablewright.core.options.thresholds import Thresholds
from tablewright.core.policy.steps import Step
from tablewright.core.quantities import format_size
from tablewright.core.results.inspect import DueOperation, InspectResult
from tablewright.core.results.summary import counted
from tablewright.core.storage.locations import join
from tablewright.core.table import Table, operations_of

SEARCH_STEPS = ("remove_orphans", "vacuum")

_NOTE_VERSION = 1


class Assessor:
    """Holds the table's report until it is told that the table has `changed`."""

    def __init__(self, table: Table, thresholds: Thresholds, control: RunControl) -> None:
        self._table = table
        self._operations = operations_of(table)
        self._thresholds = thresholds
        self._control = control

    @cached_property
    def report(self) -> InspectResult:
        return self._table.inspect()

    def changed(self, step: Step) -> None:
        self.__dict__.pop("report", None)
        if step.key in SEARCH_STEPS:
            note = {"note_version": _NOTE_VERSION, "searched_at": datetime.now(UTC).isoformat()}
            self._operations.storage.replace(self._note_location, json.dumps(note).encode())

    def due(self, step: Step, options: dict[str, Any]) -> DueOperation | None:
        checks: dict[str, Callable[[Step, dict[str, Any]], DueOperation | None]] = {
            "compact": self._compaction,
            "rewrite_manifests": self._manifests,
            "expire_snapshots": self._expiry,
            "checkpoint": self._checkpoint,
            "cleanup_log": self._log_cleanup,
            **dict.fromkeys(SEARCH_STEPS, self._search),
        }
        return checks[step.key](step, options) if step.key in checks else None

    def _compaction(self, step: Step, options: dict[str, Any]) -> DueOperation | None:
        if not options and not any(due.operation == step.command for due in self.report.due):
            return None
        plan = self._table.compact(**options, dry_run=True, control=self._control)
        files, size = plan.rewritten_data_files, plan.rewritten_bytes
        reason = f"{counted(files, 'file')} ({format_size(size)}) would be rewritten."
        return _due(step, reason, files, size) if files >= self._thresholds.min_files else None

    def _manifests(self, step: Step, options: dict[str, Any]) -> DueOperation | None:
        least = self._thresholds.min_manifests
        if (self.report.manifests or 0) < least and not options.get("branch"):
            return None
        plan = self._table.rewrite_manifests(**options, dry_run=True, control=self._control)
        count = plan.rewritten_manifests
        reason = f"{counted(count, 'manifest')} would be rewritten."
        return _due(step, reason, count, plan.rewritten_bytes) if count >= least else None

    def _expiry(self, step: Step, options: dict[str, Any]) -> DueOperation | None:
        count = self._operations.expiring_snapshots(ExpireSnapshotsOptions.parse(options))
        reason = f"{counted(count, 'snapshot')} would expire."
        return _due(step, reason, count) if count >= self._thresholds.min_snapshots else None

    def _checkpoint(self, step: Step, options: dict[str, Any]) -> DueOperation | None:
        commits = self.report.commits_since_checkpoint or 0
        least = max(self._thresholds.min_commits, int(options.get("min_commits") or 0))
        reason = f"No checkpoint covers the last {counted(commits, 'commit')}."
        return _due(step, reason, commits) if commits >= least else None

    def _log_cleanup(self, step: Step, options: dict[str, Any]) -> DueOperation | None:
        if self.report.checkpoint_version is None:
            return None
        count = self._table.cleanup_log(
            **options, dry_run=True, control=self._control
        ).deleted_files
        return _due(step, f"{counted(count, 'log file')} would go.", count) if count else None

    def _search(self, step: Step, options: dict[str, Any]) -> DueOperation | None:
        """No metadata tells what a listing would find, so these steps go by the calendar."""
        try:
            note = parse_json(self._operations.storage.read(self._note_location))
            since = datetime.now(UTC) - datetime.fromisoformat(note["searched_at"])
        except (MissingFileError, ValueError, KeyError, TypeError):
            return _due(step, "No policy has searched the folder for unused files yet.", 0)
        reason = f"The folder was last searched {counted(since.days, 'day')} ago."
        return _due(step, reason, 0) if since >= self._thresholds.search_interval else None

    @property
    def _note_location(self) -> str:
        return join(self._operations.own_folder, "last-search.json")


def _due(step: Step, reason: str, files: int, size: int = 0) -> DueOperation:
    return DueOperation(operation=step.command, reason=reason, files=files, bytes=size)
