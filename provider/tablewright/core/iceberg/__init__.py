"""Apache Iceberg: https://iceberg.apache.org/spec/."""
