"""`tablewright demo`: the example DAG, run by a real Airflow on sample tables."""
