"""Sensors that wait for a table to reach a state."""

from tablewright.sensors.checkpoint import CheckpointSensor
from tablewright.sensors.compaction import CompactionNeededSensor
from tablewright.sensors.idle import TableIdleSensor
from tablewright.sensors.new_data import NewDataSensor
from tablewright.sensors.partition import PartitionSensor
from tablewright.sensors.partition_spec import PartitionSpecSensor
from tablewright.sensors.schema import SchemaSensor

__all__ = [
    "CheckpointSensor",
    "CompactionNeededSensor",
    "NewDataSensor",
    "PartitionSensor",
    "PartitionSpecSensor",
    "SchemaSensor",
    "TableIdleSensor",
]
