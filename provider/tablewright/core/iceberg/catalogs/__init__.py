"""Where an Iceberg table's current metadata is recorded, and how it is swapped."""
