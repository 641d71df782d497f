"""The Hive Metastore as an Iceberg catalog."""
