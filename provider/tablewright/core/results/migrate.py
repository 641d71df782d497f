"""The result of a schema migration."""

from __future__ import annotations

from dataclasses import dataclass, field

from tablewright.core.results.base import Result


@dataclass(frozen=True, kw_only=True)
class MigrateResult(Result):
    """`diff` has one line per difference: what was committed, or in a dry run what would be.

    `changed` says whether there is any. `schema_id` is Iceberg's and `version` is Delta's.
    """

    dry_run: bool
    migration_id: str | None
    changed: bool = False
    already_applied: bool = False
    diff: list[str] = field(default_factory=list)
    schema_id: int | None = None
    version: int | None = None
    warnings: list[str] = field(default_factory=list)
