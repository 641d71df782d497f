"""The tables that the workloads run on."""
