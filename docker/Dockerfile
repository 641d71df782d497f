# From the repository's root: docker build --file docker/Dockerfile --tag tablewright .
FROM apache/airflow:slim-3.3.2-python3.11

ARG EXTRAS=postgres,s3
ARG PROVIDERS=apache-airflow-providers-amazon

COPY --chown=airflow:0 LICENSE README.md constraints.txt pyproject.toml /opt/tablewright/
COPY --chown=airflow:0 provider /opt/tablewright/provider

# Naming the image's own Airflow makes pip fail rather than replace it.
RUN pip install --no-cache-dir --constraint /opt/tablewright/constraints.txt \
    "apache-airflow==${AIRFLOW_VERSION}" "/opt/tablewright[${EXTRAS}]" ${PROVIDERS}
