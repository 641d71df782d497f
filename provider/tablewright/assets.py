"""Assets for a DAG that follows maintenance."""

from tablewright.visibility.assets import ANY_MAINTENANCE, maintenance_asset

__all__ = ["ANY_MAINTENANCE", "maintenance_asset"]
