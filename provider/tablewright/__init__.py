"""Maintain Apache Iceberg and Delta Lake tables from Apache Airflow, with no JVM."""
