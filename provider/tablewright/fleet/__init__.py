"""Task groups that maintain many tables, or one table on many workers."""

from tablewright.core.policy.model import CatalogSource, DeltaRoot, Override, Policy, Rules
from tablewright.fleet.distributed import DistributedCompactionTaskGroup
from tablewright.fleet.maintenance import MaintenanceTaskGroup

__all__ = [
    "CatalogSource",
    "DeltaRoot",
    "DistributedCompactionTaskGroup",
    "MaintenanceTaskGroup",
    "Override",
    "Policy",
    "Rules",
]
