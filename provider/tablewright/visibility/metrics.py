"""Metrics through Airflow's stats. The operation is in the name, since StatsD drops tags."""

from __future__ import annotations

import re
from datetime import timedelta

from airflow.sdk.observability import stats

from tablewright.core.results.summary import OperationResult
from tablewright.visibility.effects import changed_table, is_dry_run

_COUNTED_FIELDS = (
    "rewritten_data_files",
    "rewritten_manifests",
    "rewritten_bytes",
    "added_data_files",
    "added_bytes",
    "removed_delete_files",
    "retried_file_groups",
    "failed_file_groups",
    "expired_snapshots",
    "deleted_files",
    "deleted_bytes",
)


def send_result(label: str, operation: str, result: OperationResult, seconds: float) -> None:
    if is_dry_run(result):
        return
    tags = _tags(label)
    stats.incr(_name(operation, "runs"), tags=tags)
    stats.timing(_name(operation, "duration"), timedelta(seconds=seconds), tags=tags)
    for field in _COUNTED_FIELDS if changed_table(result) else ():
        if count := getattr(result, field, 0):
            stats.incr(_name(operation, field), count, tags=tags)


def send_failure(label: str, operation: str) -> None:
    stats.incr(_name(operation, "failures"), tags=_tags(label))


def _name(operation: str, metric: str) -> str:
    return f"tablewright.{operation.replace('-', '_')}.{metric}"


def _tags(label: str) -> dict[str, str]:
    # Line protocols give a meaning to commas, colons, bars and more.
    return {"table": re.sub(r"[^\w./-]", "_", label, flags=re.ASCII)}
