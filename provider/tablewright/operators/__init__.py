"""One operator for each maintenance job."""

from tablewright.operators.checkpoint import CreateCheckpointOperator
from tablewright.operators.compact import CompactTableOperator
from tablewright.operators.evolve_spec import EvolvePartitionSpecOperator
from tablewright.operators.inspect import InspectTableOperator
from tablewright.operators.migrate import MigrateSchemaOperator
from tablewright.operators.rewrite_manifests import RewriteManifestsOperator
from tablewright.operators.verify import VerifyTableOperator

__all__ = [
    "CompactTableOperator",
    "CreateCheckpointOperator",
    "EvolvePartitionSpecOperator",
    "InspectTableOperator",
    "MigrateSchemaOperator",
    "RewriteManifestsOperator",
    "VerifyTableOperator",
]
