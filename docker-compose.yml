# `docker compose up` serves a demo model on 127.0.0.1:8080. docs/guides/deploying.md lists the variables and profiles.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-polylogit: &polylogit
  <<: *confined
  image: ${POLYLOGIT_IMAGE:-polylogit}
  pull_policy: never  # `demo` and `replica` build theirs
  init: true

# The image's health check asks the server, which these containers do not run.
x-job: &job
  <<: *polylogit
  healthcheck: {disable: true}

# A variable with no value is passed on from .env or your shell, if it is set there.
x-bucket-access: &bucket-access
  AWS_ACCESS_KEY_ID:
  AWS_ALLOW_HTTP:
  AWS_ENDPOINT_URL:
  AWS_REGION:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AZURE_ALLOW_HTTP:
  AZURE_CLIENT_ID:
  AZURE_CLIENT_SECRET:
  AZURE_STORAGE_ACCOUNT_KEY:
  AZURE_STORAGE_ACCOUNT_NAME:
  AZURE_STORAGE_SAS_TOKEN:
  AZURE_TENANT_ID:
  GOOGLE_SERVICE_ACCOUNT_KEY:

services:
  # Builds the full image, and trains the demo model unless it is there already or other models are named.
  demo:
    <<: *job
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: cpu
      args: [PYTHON_IMAGE]
    entrypoint:
      - python
      - -c
      - |
        import os, pathlib
        from polylogit_service.cli.demo import train_digits
        model = pathlib.Path("/models/digits.onnx")
        if not os.environ["OWN_MODELS"] and not model.exists():
            train_digits(model)
    environment: {OWN_MODELS: "${MODELS:-}${POLYLOGIT_PATH:-}"}
    volumes: ["models:/opt/ml/model"]  # where /models leads; `docker cp` refuses a mount made through a link
    network_mode: none
    mem_limit: 1g

  replica:
    <<: *polylogit
    image: ${POLYLOGIT_IMAGE:-polylogit:serve}
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: replica
      args: [PYTHON_IMAGE, POLYLOGIT_IMAGE]
    depends_on:
      demo: {condition: service_completed_successfully}
    deploy: {replicas: "${REPLICAS:-2}"}
    environment:
      <<: *bucket-access
      POLYLOGIT_PATH: ${POLYLOGIT_PATH:-/models}  # or a bucket's URL
      POLYLOGIT_GRPC_PORT: 8081  # which only the profile `grpc` publishes
      POLYLOGIT_ACCESS_LOG:
      POLYLOGIT_API_KEY:
      POLYLOGIT_CORS_ORIGIN:
      POLYLOGIT_DEFAULT_MODEL:
      POLYLOGIT_PREDICTION_LOG:
      POLYLOGIT_QUALITY_WINDOW:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OTEL_EXPORTER_OTLP_HEADERS:
      OTEL_EXPORTER_OTLP_PROTOCOL:
      OTEL_RESOURCE_ATTRIBUTES:
      OTEL_SERVICE_NAME:
      OTEL_TRACES_SAMPLER:
      OTEL_TRACES_SAMPLER_ARG:
    volumes: ["${MODELS:-models}:/models:ro"]
    cpus: ${REPLICA_CPUS:-1}
    mem_limit: ${REPLICA_MEMORY:-1g}
    stop_grace_period: 30s
    restart: unless-stopped

  proxy: &proxy
    <<: *confined
    image: ${PROXY_IMAGE:-nginx:1.28}
    entrypoint: [nginx, -e, stderr, -c, /etc/polylogit/nginx.conf]
    user: "65534:65534"
    depends_on:
      replica: {condition: service_healthy}
    ports: ["127.0.0.1:${PORT:-8080}:8080"]
    volumes:
      - ./deploy/nginx.conf:/etc/polylogit/nginx.conf:ro
      - /var/tmp  # large bodies wait on disk, not in the memory limit
    tmpfs: ["/tmp:mode=1777"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/health/ready"]
      interval: 3s
      timeout: 5s
    cpus: 1
    mem_limit: 256m
    stop_signal: SIGQUIT
    stop_grace_period: 30s
    restart: unless-stopped

  grpc-proxy:
    <<: *proxy
    profiles: [grpc]
    ports: ["127.0.0.1:${GRPC_PORT:-8081}:8081"]
    volumes: ["./deploy/nginx-grpc.conf:/etc/polylogit/nginx.conf:ro"]
    healthcheck: {disable: true}

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    # /metrics needs the API key, if there is one, and Prometheus reads no variables.
    entrypoint:
      - sh
      - -c
      - >-
        key=$${POLYLOGIT_API_KEY:-none}; printf %s "$${key%%,*}" > /tmp/api-key;
        exec prometheus --config.file=/etc/polylogit/prometheus.yml --storage.tsdb.path=/prometheus
    user: "65534:65534"
    environment: [POLYLOGIT_API_KEY]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/monitoring:/etc/polylogit:ro", "prometheus:/prometheus"]
    tmpfs: ["/tmp:mode=1777"]
    cpus: 1
    mem_limit: 512m
    restart: unless-stopped

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    depends_on: [prometheus]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/polylogit/dashboard.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/monitoring/dashboard.json:/etc/polylogit/dashboard.json:ro
      - ./deploy/monitoring/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - grafana:/var/lib/grafana
    tmpfs: ["/tmp:mode=1777"]
    cpus: 1
    mem_limit: 512m
    restart: unless-stopped

  loadtest:
    <<: *job
    profiles: [loadtest]
    command: [loadtest, "http://proxy:8080", --rate, "${RATE:-500}", --duration, "${DURATION:-30}"]
    environment: [POLYLOGIT_API_KEY]
    depends_on:
      proxy: {condition: service_healthy}
    mem_limit: 512m

  # `docker compose run --rm trainer train FILE ... --out /models/NAME.onnx`
  # Its data is not this folder, since .env lies here and may hold a bucket's keys.
  trainer:
    <<: *job
    profiles: [trainer]
    command: [--help]
    user: ${TRAINER_USER:-10001:10001}
    environment: *bucket-access
    volumes: ["${DATA:-./data}:/data:ro", "${MODELS:-models}:/models"]

  # Whoever reaches a Dask scheduler can run code on its workers, so no port is published.
  dask-scheduler:
    <<: *polylogit
    profiles: [dask]
    entrypoint: [dask, scheduler, --no-dashboard]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8786))"]
      start_period: 60s
    mem_limit: 1g

  dask-worker:
    <<: *job
    profiles: [dask]
    entrypoint: [dask, worker, "dask-scheduler:8786", --no-dashboard]
    depends_on:
      dask-scheduler: {condition: service_healthy}
    deploy: {replicas: "${WORKERS:-2}"}
    environment: *bucket-access
    volumes: ["${DATA:-./data}:/data:ro"]
    cpus: ${WORKER_CPUS:-1}
    mem_limit: ${WORKER_MEMORY:-2g}

volumes:
  models:
  prometheus:
  grafana:
