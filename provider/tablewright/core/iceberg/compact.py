"""Compaction: fewer, larger files in the current spec, with their deletes applied."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tablewright.core.control import RunControl
from tablewright.core.iceberg.compaction.commit import commit_groups
from tablewright.core.iceberg.compaction.execute import Execution
from tablewright.core.iceberg.compaction.plan import CompactionPlan, FileGroup, plan_compaction
from tablewright.core.iceberg.content_files import Content
from tablewright.core.iceberg.table import IcebergTable
from tablewright.core.options.compact import CompactOptions
from tablewright.core.results.compact import CompactResult
from tablewright.core.rewrite.committing import commit_as_finished
from tablewright.core.rewrite.strategy import strategy_name


def compact(table: IcebergTable, options: CompactOptions, control: RunControl) -> CompactResult:
    control = control.limited_to(options.time_limit)
    table.refresh()
    table.check_writable()
    plan = plan_compaction(table.storage, table.metadata, options, control)
    if options.dry_run or not plan.groups:
        return planned_result(table, plan, plan.groups, options)

    execution = Execution(table.storage, plan, options, control)
    committed = commit_as_finished(
        execution.outputs(),
        len(plan.groups),
        lambda outputs: commit_groups(table, execution, outputs, control),
        table.storage,
        options,
        control,
    )
    result = planned_result(
        table, plan, [plan.groups[each.index] for each in committed.outputs], options
    )
    added = [file for output in committed.outputs for file in output.files]
    return dataclasses.replace(
        result,
        added_data_files=len(added),
        added_bytes=sum(file.size for file in added),
        added_rows=sum(file.record_count for file in added),
        copied_bytes=sum(output.copied_bytes for output in committed.outputs),
        removed_delete_files=sum(receipt.removed_delete_files for receipt in committed.receipts),
        failed_file_groups=committed.failed_groups,
        unfinished_file_groups=committed.unfinished_groups,
        commits=len(committed.receipts),
        snapshot_id=str(committed.receipts[-1].snapshot_id),
        file_sequence_number=committed.receipts[-1].sequence_number,
        warnings=[*result.warnings, *map(str, committed.conflicts)],
    )


def planned_result(
    table: IcebergTable, plan: CompactionPlan, groups: Sequence[FileGroup], options: CompactOptions
) -> CompactResult:
    files = [file for group in groups for file in group.files]
    warnings = []
    if any(group.changes_spec for group in groups) and any(
        file.content is Content.EQUALITY_DELETES and plan.deletes.scope_of(file)
        for file in plan.deletes.files
    ):
        warnings.append(
            "Rows move to another partition spec, where equality deletes written under the old "
            "one cannot reach them; restart upserting writers on the new spec first."
        )
    return CompactResult(
        table=table.name,
        format="iceberg",
        dry_run=options.dry_run,
        strategy=strategy_name(plan.clustering),
        file_groups=len(groups),
        rewritten_data_files=len(files),
        rewritten_bytes=sum(file.file_size for file in files),
        rewritten_rows=sum(file.record_count for file in files),
        data_sequence_number=plan.data_sequence_number if groups else None,
        warnings=warnings,
    )
