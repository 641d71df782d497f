"""What the operations return. `to_dict()` gives an operator's XCom and a command's `--json`."""

from tablewright.core.results.base import Result
from tablewright.core.results.checkpoint import CheckpointResult
from tablewright.core.results.compact import CompactResult
from tablewright.core.results.evolve_spec import EvolveSpecResult
from tablewright.core.results.inspect import ColumnInfo, FileInfo, InspectResult
from tablewright.core.results.migrate import MigrateResult

__all__ = [
    "CheckpointResult",
    "ColumnInfo",
    "CompactResult",
    "EvolveSpecResult",
    "FileInfo",
    "InspectResult",
    "MigrateResult",
    "Result",
]
