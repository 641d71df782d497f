"""What runs in Airflow's triggerer."""

from tablewright.triggers.new_data import NewDataTrigger

__all__ = ["NewDataTrigger"]
