"""Which files a compaction rewrites, together with which, and in what order of rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tablewright.core.control import RunControl
from tablewright.core.delta.actions import AddFile
from tablewright.core.delta.checksum import checked_replay
from tablewright.core.delta.features import Operation, require_supported
from tablewright.core.delta.file_layout import FileLayout
from tablewright.core.delta.file_stats import column_range, recorded_lower
from tablewright.core.delta.parquet_settings import TARGET_FILE_SIZE
from tablewright.core.delta.parsed_stats import decode_stats
from tablewright.core.delta.partitions import partition_value
from tablewright.core.delta.replay import counted_adds
from tablewright.core.delta.snapshot import Snapshot
from tablewright.core.delta.table import DeltaTable
from tablewright.core.errors import (
    CommitConflictError,
    CorruptTableError,
    InvalidArgumentError,
    only_for_iceberg,
)
from tablewright.core.options.base import table_property
from tablewright.core.options.compact import ICEBERG_ONLY, CompactOptions
from tablewright.core.predicates.model import Comparison, Predicate
from tablewright.core.predicates.parse import parse_where
from tablewright.core.predicates.ranges import ValueRange, might_match, range_might_match
from tablewright.core.quantities import parse_positive_size
from tablewright.core.rewrite.keys import Clustering, Key
from tablewright.core.rewrite.packing import (
    DEFAULT_TARGET_FILE_SIZE,
    Candidate,
    FileSizes,
    has_many_deletes,
    pack,
)
from tablewright.core.rewrite.strategy import requested_ordering
from tablewright.core.schema.names import column_name, resolve_column
from tablewright.core.schema.terms import SortTerm
from tablewright.core.schema.types import OpaqueType, Primitive, StructType, Type, walk
from tablewright.core.schema.values import Value, parse_value

CLUSTERING_PROVIDER = "tablewright"

_SAME_IN_BOTH_CALENDARS: dict[Type, Value] = {
    type_: parse_value(type_, "1900-01-02")
    for type_ in (Primitive.DATE, Primitive.TIMESTAMP, Primitive.TIMESTAMPTZ)
}


@dataclass(frozen=True, slots=True)
class PlannedFile:
    add: AddFile
    record_count: int | None

    @property
    def partition(self) -> dict[str, str | None]:
        return {name: text or None for name, text in self.add.partition_values.items()}


@dataclass(frozen=True)
class CompactionPlan:
    """Each group holds files of one partition, as they were in `snapshot`."""

    snapshot: Snapshot
    options: CompactOptions
    sizes: FileSizes
    clustering: Clustering
    groups: tuple[tuple[PlannedFile, ...], ...]
    warnings: tuple[str, ...]


def plan_compaction(
    table: DeltaTable, options: CompactOptions, control: RunControl
) -> CompactionPlan:
    for name in ICEBERG_ONLY:
        if getattr(options, name) is not getattr(CompactOptions, name):
            raise only_for_iceberg(name)
    return table.read(lambda snapshot: _plan(table, snapshot, options, control))


def plan_again(
    table: DeltaTable,
    earlier: CompactionPlan,
    indexes: Collection[int],
    options: CompactOptions,
    control: RunControl,
) -> CompactionPlan:
    """A plan for those files of some earlier groups that are still live."""
    paths = {file.add.path for index in indexes for file in earlier.groups[index]}

    def plan(snapshot: Snapshot) -> CompactionPlan:
        if snapshot.table_id != earlier.snapshot.table_id:
            raise CommitConflictError("The table was dropped and created again meanwhile.")
        return _plan(table, snapshot, options, control, paths)

    return table.read(plan)


def target_file_size(snapshot: Snapshot) -> int:
    return table_property(
        snapshot.properties, TARGET_FILE_SIZE, parse_positive_size, DEFAULT_TARGET_FILE_SIZE
    )


def empty_plan(table: DeltaTable, snapshot: Snapshot, options: CompactOptions) -> CompactionPlan:
    """All that follows from the snapshot and the options alone, refusals included."""
    require_supported(Operation.COMPACT, snapshot, table.storage, table.location)
    sizes = FileSizes.of(options, target_file_size(snapshot))
    return CompactionPlan(snapshot, options, sizes, _clustering(snapshot, options), (), ())


def _plan(
    table: DeltaTable,
    snapshot: Snapshot,
    options: CompactOptions,
    control: RunControl,
    among: Collection[str] | None = None,
) -> CompactionPlan:
    plan = empty_plan(table, snapshot, options)
    layout, sizes = FileLayout.of(table, snapshot), plan.sizes
    candidates, warnings = [], []
    clustered_by_others: Counter[str] = Counter()
    for candidate in _candidates(table, snapshot, sizes, options, control):
        if among is not None and candidate.file.add.path not in among:
            continue
        provider = candidate.file.add.clustering_provider
        if provider and provider != CLUSTERING_PROVIDER:
            clustered_by_others[provider] += 1
        else:
            candidates.append(candidate)
    for provider, count in sorted(clustered_by_others.items()):
        warnings.append(f"Left out {count} of the files: only '{provider}' may recluster them.")
    candidates.sort(key=lambda each: (each.file.add.modification_time, each.file.add.path))

    groups = pack(candidates, sizes, options)
    checked: set[str] = set()
    while legacy := _with_legacy_dates(layout, groups, checked, control):
        warnings.append(
            f"Left out {len(legacy)} of the files, such as {min(legacy)}: they hold dates before "
            "1582 or timestamps before 1900 in Spark's legacy calendar."
        )
        candidates = [each for each in candidates if each.file.add.path not in legacy]
        groups = pack(candidates, sizes, options)
    _require_distinct(file.add.path for group in groups for file in group)
    if groups and snapshot.flag("delta.compatibility.symlinkFormatManifest.enabled"):
        warnings.append("The symlink manifests are not updated; generate them before a vacuum.")
    return replace(plan, groups=tuple(map(tuple, groups)), warnings=tuple(warnings))


def _candidates(
    table: DeltaTable,
    snapshot: Snapshot,
    sizes: FileSizes,
    options: CompactOptions,
    control: RunControl,
) -> Iterator[Candidate[PlannedFile]]:
    predicate = parse_where(options.where, snapshot.schema) if options.where else None
    for add, count in counted_adds(checked_replay(table, snapshot, control)):
        control.check()
        due = has_many_deletes(options, int(bool(add.deletion_vector)), add.deleted_records, count)
        is_wanted = due or options.rewrite_all or not sizes.accepts(add.size)
        if is_wanted and (predicate is None or _might_match(snapshot, add, predicate)):
            file = PlannedFile(add, count)
            yield Candidate(file, frozenset(file.partition.items()), add.size, due)


def _might_match(snapshot: Snapshot, add: AddFile, predicate: Predicate) -> bool:
    def test(comparison: Comparison) -> bool:
        path = snapshot.physical_schema.paths[comparison.field_id]
        if path[0] not in snapshot.partition_fields:
            return range_might_match(comparison, column_range(decode_stats(add.stats), path))
        text = add.partition_values.get(path[0].name)
        value = partition_value(path[0], text)
        is_unreadable = bool(text) and value is None
        return is_unreadable or range_might_match(comparison, ValueRange.exactly(value))

    return might_match(predicate, test)


def _with_legacy_dates(
    layout: FileLayout,
    groups: Sequence[Sequence[PlannedFile]],
    checked: set[str],
    control: RunControl,
) -> set[str]:
    """Only a file whose statistics leave room for an early date is opened."""
    columns = StructType(layout.parquet.fields)
    temporal = [path for path in walk(columns) if path[-1].type in _SAME_IN_BOTH_CALENDARS]

    def may_be_early(add: AddFile) -> bool:
        stats = decode_stats(add.stats)
        for path in temporal:
            lower, limit = recorded_lower(stats, path), _SAME_IN_BOTH_CALENDARS[path[-1].type]
            if (lower is None or int(lower) < int(limit)) and column_range(
                stats, path
            ).may_have_value:
                return True
        return False

    found = set()
    for file in (file for group in groups for file in group if temporal):
        control.check()
        if file.add.path not in checked and may_be_early(file.add):
            checked.add(file.add.path)
            if layout.reader.holds_legacy_dates(layout.input_file(file.add, file.record_count)):
                found.add(file.add.path)
    return found


def _require_distinct(paths: Iterable[str]) -> None:
    for path, count in Counter(paths).most_common(1):
        if count > 1:
            raise CorruptTableError(f"{path} is live {count} times, with different deletions.")


def _clustering(snapshot: Snapshot, options: CompactOptions) -> Clustering:
    clustered_by = snapshot.clustering_field_ids
    if options.sort_order and clustered_by:
        raise InvalidArgumentError(
            "A clustered table takes no sort_order; give strategy=sort or zorder alone, which "
            "use its clustering columns."
        )
    if ordering := requested_ordering(options):
        keys = tuple(_key(snapshot, term) for term in ordering.terms)
        return Clustering(keys, ordering.zorder)
    if options.strategy in (None, "binpack"):
        return Clustering()
    if not clustered_by:
        raise InvalidArgumentError(
            f"The {options.strategy} strategy needs sort_order, since the table is not clustered."
        )
    keys = tuple(Key(snapshot.physical_schema.paths[each]) for each in clustered_by)
    return Clustering(keys, options.strategy == "zorder")


def _key(snapshot: Snapshot, sort: SortTerm) -> Key:
    if sort.term.transform != "identity":
        raise InvalidArgumentError(f"Delta tables are sorted by plain columns, not by {sort.term}.")
    logical = resolve_column(snapshot.schema, sort.term.column, case_sensitive=False)
    path = snapshot.physical_schema.paths[logical[-1].id]
    if path[0] in snapshot.partition_fields or isinstance(path[-1].type, OpaqueType):
        raise InvalidArgumentError(
            f"Rows cannot be ordered by '{column_name(logical)}': name a data column that is "
            "neither a partition column nor a variant."
        )
    return Key(path, None, sort.descending, sort.nulls_first)
