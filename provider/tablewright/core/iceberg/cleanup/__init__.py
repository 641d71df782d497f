"""Which of an Iceberg table's snapshots and files are still needed."""
