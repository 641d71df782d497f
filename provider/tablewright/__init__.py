"""Maintain Apache Iceberg and Delta Lake tables from Apache Airflow, with no JVM."""

from tablewright.core.control import Progress, RunControl
from tablewright.core.errors import TablewrightError
from tablewright.core.table import Table, open_table

__all__ = ["Progress", "RunControl", "Table", "TablewrightError", "open_table"]
