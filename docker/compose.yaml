# A lakehouse to try Tablewright on. Its passwords are public, so its ports stay on loopback.
name: tablewright

x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: tablewright
  AWS_SECRET_ACCESS_KEY: tablewright-secret

x-connections: &connections
  AIRFLOW_CONN_ICEBERG_DEFAULT: >-
    {"conn_type": "iceberg", "host": "http://catalog:8181",
     "extra": {"s3.endpoint": "http://store:8333", "s3.region": "us-east-1",
               "s3.access-key-id": "tablewright", "s3.secret-access-key": "tablewright-secret"}}
  AIRFLOW_CONN_AWS_DEFAULT: >-
    {"conn_type": "aws", "login": "tablewright", "password": "tablewright-secret",
     "extra": {"endpoint_url": "http://store:8333", "region_name": "us-east-1"}}

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

services:
  airflow:
    build: *build
    command: [standalone]
    environment:
      <<: *connections
      AIRFLOW__CORE__LOAD_EXAMPLES: "false"
      AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
      AIRFLOW__CORE__PARALLELISM: "4"
      AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: &database postgresql+psycopg://airflow:airflow@postgres:5432/airflow
      AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC: *database
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./dags:/opt/airflow/dags:ro"]
    healthcheck:
      test: [CMD, curl, --fail, "http://127.0.0.1:8080/api/v2/monitor/health"]
      interval: 5s
      start_period: 5m
    depends_on:
      postgres: {condition: service_healthy}
      seed: {condition: service_completed_successfully}

  seed:
    build: *build
    entrypoint: [python, /opt/seed.py]
    environment: *connections
    volumes: ["./seed.py:/opt/seed.py:ro"]
    depends_on:
      catalog: {condition: service_healthy}
      store: {condition: service_healthy}

  postgres:
    image: postgres:17.11-bookworm
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: airflow
      POSTGRES_DB: airflow
    healthcheck:
      # Over TCP, since the server that initialises the database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 2s
      start_period: 1m

  store:
    image: chrislusf/seaweedfs:4.18
    # The image's own entrypoint would preallocate every volume on disk.
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=64
      - -volume.max=100
      - -volume.preStopSeconds=0
      - -s3
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *store-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      start_period: 1m

  catalog:
    image: apache/iceberg-rest-fixture:1.10.1
    environment:
      <<: *store-keys
      AWS_REGION: us-east-1
      CATALOG_WAREHOUSE: s3://lake/iceberg
      CATALOG_IO__IMPL: org.apache.iceberg.aws.s3.S3FileIO
      CATALOG_S3_ENDPOINT: http://store:8333
      CATALOG_S3_PATH__STYLE__ACCESS: "true"
    ports: ["127.0.0.1:8181:8181"]
    healthcheck:
      test: [CMD, curl, --fail, "http://127.0.0.1:8181/v1/config"]
      interval: 2s
      start_period: 1m
