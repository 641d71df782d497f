"""A policy's outcomes as the reports that the page shows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from tablewright.core.results.fleet import TableOutcome
from tablewright.core.results.inspect import InspectResult
from tablewright.core.results.summary import OperationResult
from tablewright.visibility.labels import operation_of
from tablewright.visibility.recorder import Turn, safe_text
from tablewright.visibility.reports import Health, Step, TableReport

if TYPE_CHECKING:
    from tablewright.core.policy.run import Assessed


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


def hear(turn: Turn, result: OperationResult) -> None:
    if isinstance(result, InspectResult):
        turn.format, turn.location, turn.after = result.format, result.location, Health.of(result)
    else:
        turn.add(operation_of(type(result)), result)


def settle(turn: Turn, outcome: TableOutcome) -> None:
    turn.error, turn.warnings = outcome.error, outcome.warnings
    if turn.after:
        # An inspection knows no policy, and may call for a step that this one leaves out.
        wanted = {each.operation for each in outcome.due}
        turn.after = replace(turn.after, due=[d for d in turn.after.due if d.operation in wanted])
