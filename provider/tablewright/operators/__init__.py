"""One operator for each maintenance job."""

from tablewright.operators.checkpoint import CreateCheckpointOperator
from tablewright.operators.compact import CompactTableOperator
from tablewright.operators.evolve_spec import EvolvePartitionSpecOperator
from tablewright.operators.migrate import MigrateSchemaOperator

__all__ = [
    "CompactTableOperator",
    "CreateCheckpointOperator",
    "EvolvePartitionSpecOperator",
    "MigrateSchemaOperator",
]
