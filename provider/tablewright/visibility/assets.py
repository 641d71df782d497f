"""Maintenance has assets of its own, so that it wakes no DAG that waits for new data."""

from __future__ import annotations

import os
from urllib.parse import quote

from airflow.sdk import Asset, AssetAlias

from tablewright.hooks.table import DEFAULT_ICEBERG_CONN_ID
from tablewright.visibility.labels import table_label

ANY_MAINTENANCE = AssetAlias("tablewright-maintenance")


def maintenance_asset(
    table: str | os.PathLike[str], *, iceberg_conn_id: str = DEFAULT_ICEBERG_CONN_ID
) -> Asset:
    """The asset that gets an event whenever a task has changed the table."""
    return asset_of(table_label(table, iceberg_conn_id))


def asset_of(label: str) -> Asset:
    # Airflow leaves a scheme that starts with x- alone, and on MySQL it takes only ASCII.
    return Asset(f"x-tablewright://maintenance/{quote(label, safe='/:')}")
