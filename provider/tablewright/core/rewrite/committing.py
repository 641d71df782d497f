"""When finished groups are committed, and when their files may be removed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tablewright.core.control import RunControl
from tablewright.core.errors import CancelledError, CommitConflictError
from tablewright.core.options.compact import CompactOptions
from tablewright.core.rewrite.engine import JobOutput
from tablewright.core.rewrite.stopping import TimeUpError
from tablewright.core.storage.files import Storage

Receipt = TypeVar("Receipt")


class GroupConflictError(CommitConflictError):
    """Another writer's commit contradicts the groups at `indexes`, and leaves the others valid."""

    def __init__(self, message: str, indexes: Collection[int] = ()) -> None:
        super().__init__(message)
        self.indexes = frozenset(indexes)


@dataclass
class Committed(Generic[Receipt]):
    """`receipts` are what each commit returned. `conflicts` explain the `failed_groups`."""

    outputs: list[JobOutput] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    failed_groups: int = 0
    unfinished_groups: int = 0
    conflicts: list[CommitConflictError] = field(default_factory=list)


def commit_as_finished(
    finished: Generator[JobOutput, None, None],
    total: int,
    commit: Callable[[Sequence[JobOutput]], Receipt],
    storage: Storage,
    options: CompactOptions,
    control: RunControl,
) -> Committed[Receipt]:
    """All groups in one commit or, with `partial_progress`, a share at a time.

    `commit` raises `CommitConflictError` or `CancelledError` only if nothing landed. Files that
    it was given are removed after those two and after nothing else.
    """
    commits = options.partial_progress_max_commits if options.partial_progress else 1
    share = -(-total // commits)
    committed: Committed[Receipt] = Committed()
    waiting: list[JobOutput] = []
    try:
        with closing(finished):
            for done, output in enumerate(finished, start=1):
                waiting.append(output)
                control.report("Rewriting", done, total, "file groups")
                if len(waiting) == share or done == total:
                    # From here on a commit may name these files, so no handler may see them.
                    batch, waiting = waiting, []
                    _commit_batch(
                        batch,
                        commit,
                        storage,
                        committed,
                        keep_valid_groups=options.partial_progress,
                    )
    except TimeUpError:
        batch, waiting = waiting, []
        _commit_batch(batch, commit, storage, committed, keep_valid_groups=True)
        committed.unfinished_groups = total - len(committed.outputs) - committed.failed_groups
        if committed.unfinished_groups == total:
            raise
    finally:
        _discard(storage, waiting)
    if committed.conflicts and not committed.receipts:
        raise committed.conflicts[0]
    return committed


def _commit_batch(
    batch: list[JobOutput],
    commit: Callable[[Sequence[JobOutput]], Receipt],
    storage: Storage,
    committed: Committed[Receipt],
    *,
    keep_valid_groups: bool,
) -> None:
    while batch:
        try:
            receipt = commit(batch)
        except CancelledError:
            _discard(storage, batch)
            raise
        except CommitConflictError as conflict:
            lost = batch
            if keep_valid_groups and isinstance(conflict, GroupConflictError):
                lost = [output for output in batch if output.index in conflict.indexes] or batch
            _discard(storage, lost)
            committed.failed_groups += len(lost)
            committed.conflicts.append(conflict)
            batch = [output for output in batch if output not in lost]
        else:
            committed.receipts.append(receipt)
            committed.outputs.extend(batch)
            return


def _discard(storage: Storage, outputs: Sequence[JobOutput]) -> None:
    storage.discard(file.location for output in outputs for file in output.files)
