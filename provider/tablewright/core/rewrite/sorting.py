"""Sorting any number of rows in a fixed amount of memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tablewright.core.control import RunControl
from tablewright.core.rewrite.spill import SpillFile
from tablewright.core.rewrite.stopping import check_time, result_unless_stopped
from tablewright.core.rewrite.stored_rows import rows_in
from tablewright.core.rewrite.threads import thread_pool

Result = TypeVar("Result")

# A column's name, its direction and where its nulls go, in Arrow's words.
SortKey: TypeAlias = tuple[str, str, str]

# A merge carries up to a block of each run, so these two keep that at a quarter of the budget.
_MERGE_WIDTH = 32
_BLOCKS_PER_BUDGET = 128


@dataclass(frozen=True)
class Workspace:
    """`budget` is the bytes of rows to hold at once. Sorting them takes as much again."""

    budget: int
    spill_directory: str | None
    control: RunControl

    def run(self, function: Callable[..., Result], *arguments: object) -> Result:
        """On another thread, because nothing interrupts Arrow in a sort of many seconds."""
        with thread_pool(1) as pool:
            future = pool.submit(function, *arguments)
            return result_unless_stopped(future, lambda: check_time(self.control))


@dataclass
class _Run:
    blocks: SpillFile
    merges: int
    first_keys: list[pa.RecordBatch] = field(default_factory=list)


def sorted_batches(
    batches: Iterable[pa.RecordBatch], keys: Sequence[SortKey], workspace: Workspace
) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    runs: list[_Run] = []
    with ExitStack() as files:
        for batch in batches:
            held.append(batch)
            held_bytes += batch.nbytes
            if held_bytes >= workspace.budget:
                runs.append(_spill([workspace.run(_sort, held, keys)], 0, keys, workspace, files))
                held_bytes = 0
                while len(runs) >= _MERGE_WIDTH and runs[-_MERGE_WIDTH].merges == runs[-1].merges:
                    merged = _merge(runs[-_MERGE_WIDTH:], keys, workspace)
                    runs[-_MERGE_WIDTH:] = [
                        _spill(merged, runs[-1].merges + 1, keys, workspace, files)
                    ]
        if held and not runs:
            yield workspace.run(_sort, held, keys)
        elif runs:
            if held:
                runs.append(_spill([workspace.run(_sort, held, keys)], 0, keys, workspace, files))
            yield from _merge(runs, keys, workspace)


def _sort(batches: list[pa.RecordBatch], keys: Sequence[SortKey]) -> pa.RecordBatch:
    """Empties `batches`, and frees each column as soon as its sorted copy exists."""
    schema = batches[0].schema
    columns = pa.Table.from_batches(batches).columns
    batches.clear()
    for at, column in enumerate(columns):
        columns[at] = column.combine_chunks()
    order = pc.sort_indices(pa.RecordBatch.from_arrays(columns, schema=schema), sort_keys=keys)
    for at, column in enumerate(columns):
        columns[at] = column.take(order)
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _spill(
    batches: Iterable[pa.RecordBatch],
    merges: int,
    keys: Sequence[SortKey],
    workspace: Workspace,
    files: ExitStack,
) -> _Run:
    batches = iter(batches)
    first = next(batches)
    run = _Run(SpillFile(first.schema, workspace.spill_directory), merges)
    files.enter_context(closing(run.blocks))
    key_names = _names(keys)
    for batch in itertools.chain([first], batches):
        block_rows = rows_in(workspace.budget // _BLOCKS_PER_BUDGET, batch)
        for start in range(0, batch.num_rows, block_rows):
            check_time(workspace.control)
            run.blocks.append(batch.slice(start, block_rows))
            # A slice would keep the whole batch alive.
            run.first_keys.append(batch.select(key_names).take([start]))
    return run


def _merge(
    runs: Sequence[_Run], keys: Sequence[SortKey], workspace: Workspace
) -> Iterator[pa.RecordBatch]:
    """Read blocks in the order of their first keys. Rows up to the next first key are final."""
    blocks = [(run.blocks, index) for run in runs for index in range(len(run.blocks))]
    first_keys = pa.concat_batches([key for run in runs for key in run.first_keys])
    schedule = pc.sort_indices(first_keys, sort_keys=keys).to_pylist()
    step = _BLOCKS_PER_BUDGET // 2
    carried: list[pa.RecordBatch] = []
    for start in range(0, len(schedule), step):
        check_time(workspace.control)
        loaded = [blocks[at][0].read(blocks[at][1]) for at in schedule[start : start + step]]
        rows = pa.concat_batches([*carried, *loaded])
        del loaded
        fence = [first_keys.slice(at, 1) for at in schedule[start + step : start + step + 1]]
        fenced = pa.concat_batches([rows.select(_names(keys)), *fence])
        order = workspace.run(pc.sort_indices, fenced, keys).to_numpy()
        # The sort is stable, so the fence comes after every row that equals it.
        final = int(np.argmax(order)) if fence else rows.num_rows
        carried = [rows.take(order[final + 1 :])]
        if final:
            yield workspace.run(rows.take, order[:final])
    for run in runs:
        run.blocks.close()


def _names(keys: Sequence[SortKey]) -> list[str]:
    return list(dict.fromkeys(name for name, _, _ in keys))
