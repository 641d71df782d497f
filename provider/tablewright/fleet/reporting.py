"""A policy's outcomes as the reports that the page shows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from tablewright.core.results.compact import CompactResult
from tablewright.core.results.fleet import TableOutcome
from tablewright.core.results.inspect import InspectResult
from tablewright.core.results.summary import OperationResult
from tablewright.visibility.labels import operation_of
from tablewright.visibility.recorder import Turn, safe_text
from tablewright.visibility.reports import Health, Step, TableReport

if TYPE_CHECKING:
    from tablewright.core.policy.run import Assessed

_COMPACT = "compact"


def assessment_report(assessed: Assessed, dry_run: bool) -> TableReport:
    outcome, report = assessed.outcome, assessed.report
    due = ", ".join(each.operation for each in outcome.due)
    summary = "" if outcome.error else f"Due: {due}." if due else "Nothing is due."
    return TableReport(
        table=outcome.table,
        status="failed" if outcome.error else "dry_run" if dry_run else "unchanged",
        format=report.format if report else None,
        steps=[Step(operation="assess", summary=summary)],
        warnings=[*map(safe_text, outcome.warnings)],
        error=outcome.error and safe_text(outcome.error),
        before=Health.of(report, outcome.due) if report else None,
    )


def masked(outcome: TableOutcome) -> TableOutcome:
    """For XCom, where Airflow hides no secret."""
    return replace(outcome, error=outcome.error and safe_text(outcome.error))


def hear(turn: Turn, result: OperationResult) -> None:
    if isinstance(result, InspectResult):
        turn.format, turn.location, turn.after = result.format, result.location, Health.of(result)
    else:
        turn.add(operation_of(type(result)), result)


def is_short_of_budget(assessed: Assessed) -> bool:
    share = assessed.assignment.max_bytes
    wanted = sum(each.bytes for each in assessed.outcome.due if each.operation == _COMPACT)
    return share is not None and share < wanted


def settle(turn: Turn, outcome: TableOutcome, *, was_short_of_budget: bool) -> None:
    """An inspection knows no policy, so of what it calls due only an unfinished compaction is."""
    turn.error, turn.warnings = outcome.error, outcome.warnings
    is_unfinished = was_short_of_budget or any(
        result.unfinished_file_groups or result.failed_file_groups
        for _, result in turn.results
        if isinstance(result, CompactResult)
    )
    if turn.after:
        due = [each for each in turn.after.due if is_unfinished and each.operation == _COMPACT]
        turn.after = replace(turn.after, due=due)
