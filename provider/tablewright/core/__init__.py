"""The table formats and their operations. Internal; never imports Airflow."""
