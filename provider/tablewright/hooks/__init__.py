"""Airflow connections in, an open table out."""

from tablewright.hooks.table import TableHook

__all__ = ["TableHook"]
