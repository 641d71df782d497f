"""The health page inside Airflow's UI. It reads stored reports, and never a table."""
