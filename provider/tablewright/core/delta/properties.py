"""The `delta.*` properties that a migration may change, spelled as every engine reads them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import timedelta

from tablewright.core.delta import checkpoint_rows
from tablewright.core.delta.create_checkpoint import CHECKPOINT_POLICY, parse_policy
from tablewright.core.delta.parquet_settings import CODEC, TARGET_FILE_SIZE, parse_codec
from tablewright.core.delta.snapshot import MAPPING_MODE
from tablewright.core.delta.stats_columns import (
    INDEXED_COLUMNS,
    STATS_COLUMNS,
    STRING_PREFIX_LENGTH,
    parse_indexed_count,
)
from tablewright.core.errors import InvalidArgumentError, RefusedError, did_you_mean
from tablewright.core.options.base import parse_named
from tablewright.core.quantities import (
    one_of,
    parse_duration,
    parse_flag,
    parse_positive_count,
    parse_positive_size,
)
from tablewright.core.schema.migration import Migration

CHANGE_DATA_FEED = "delta.enableChangeDataFeed"
TYPE_WIDENING = "delta.enableTypeWidening"
CONSTRAINT_PREFIX = "delta.constraints."

FEATURE_OF_SETTING = {
    ("delta.appendOnly", "true"): "appendOnly",
    (CHANGE_DATA_FEED, "true"): "changeDataFeed",
    ("delta.enableDeletionVectors", "true"): "deletionVectors",
    (TYPE_WIDENING, "true"): "typeWidening",
    (CHECKPOINT_POLICY, "v2"): "v2Checkpoint",
    (MAPPING_MODE, "name"): "columnMapping",
}

_INTERVAL_UNITS = ("day", "hour", "minute", "second", "millisecond", "microsecond")
_INTERVAL = re.compile(rf"interval \d+ (?:week|{'|'.join(_INTERVAL_UNITS)})s?", re.ASCII)


def _flag(value: object) -> str:
    return str(parse_flag(value)).lower()


def _interval(value: object) -> str:
    if _INTERVAL.fullmatch(str(value)):
        return str(value)
    duration = parse_duration(value)
    unit = next(unit for unit in _INTERVAL_UNITS if not duration % timedelta(**{f"{unit}s": 1}))
    return f"interval {duration // timedelta(**{f'{unit}s': 1})} {unit}s"


_SETTABLE: Mapping[str, Callable[[object], object]] = {
    "delta.appendOnly": _flag,
    "delta.autoOptimize.autoCompact": _flag,
    "delta.autoOptimize.optimizeWrite": _flag,
    "delta.checkpointInterval": parse_positive_count,
    "delta.enableDeletionVectors": _flag,
    "delta.enableExpiredLogCleanup": _flag,
    "delta.logRetentionDuration": _interval,
    "delta.randomizeFilePrefixes": _flag,
    "delta.randomPrefixLength": parse_positive_count,
    CHANGE_DATA_FEED: _flag,
    CHECKPOINT_POLICY: parse_policy,
    CODEC: parse_codec,
    INDEXED_COLUMNS: parse_indexed_count,
    MAPPING_MODE: one_of("none", "name", "id"),
    STATS_COLUMNS: str,
    STRING_PREFIX_LENGTH: parse_positive_count,
    TARGET_FILE_SIZE: parse_positive_size,
    TYPE_WIDENING: _flag,
    checkpoint_rows.STATS_AS_JSON: _flag,
    checkpoint_rows.STATS_AS_STRUCT: _flag,
    checkpoint_rows.TOMBSTONE_RETENTION: _interval,
    checkpoint_rows.TRANSACTION_RETENTION: _interval,
}


def updated_properties(current: Mapping[str, str], migration: Migration) -> dict[str, str]:
    updated = dict(current)
    for key in migration.unset_properties:
        if key in current and not key.startswith(CONSTRAINT_PREFIX):
            _parser(key)
        updated.pop(key, None)
    for key, value in migration.set_properties.items():
        if current.get(key) != value:
            updated[key] = str(parse_named(f"The property {key}", value, _parser(key)))
    before, after = (each.get(MAPPING_MODE, "none").lower() for each in (current, updated))
    if before != after and (before, after) != ("none", "name"):
        raise RefusedError(
            f"Cannot change {MAPPING_MODE} from {before} to {after}, since the existing files "
            "could no longer be read; only none to name is possible."
        )
    return updated


def _parser(key: str) -> Callable[[object], object]:
    if not key.lower().startswith("delta."):
        return str
    if key.startswith(CONSTRAINT_PREFIX):
        raise RefusedError(
            f"Cannot set {key}, since every existing row must first be checked against it; "
            "add the constraint with the engine that writes the table."
        )
    if key not in _SETTABLE:
        raise InvalidArgumentError(
            f"A migration cannot change the property {key}{did_you_mean(key, _SETTABLE)}; "
            "use the engine that writes the table."
        )
    return _SETTABLE[key]
