# The demo with Redis, Postgres, Prometheus and Grafana, for one machine: docker compose -f deploy/compose.yaml up --build
name: toolwatch

services:
  toolwatch:
    build: ..
    command: [demo]
    environment:
      TOOLWATCH_REDIS_URL: redis://redis:6379
      TOOLWATCH_DATABASE_URL: ${TOOLWATCH_DATABASE_URL:-postgresql://toolwatch@postgres:5432/toolwatch}
      TOOLWATCH_DATABASE_PASSWORD: ${TOOLWATCH_DATABASE_PASSWORD:-toolwatch}
      TOOLWATCH_TOKEN: ${TOOLWATCH_TOKEN:-demo}
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318", "127.0.0.1:4319:4319"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      redis: {condition: service_healthy}
      postgres: {condition: service_healthy}

  redis:
    image: docker.io/library/redis:7.4
    command:
      [redis-server, --appendonly, "yes", --appendfsync, "${REDIS_APPENDFSYNC:-everysec}", --save, "",
       --rdbcompression, "no", --maxmemory, 2gb, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      retries: 60

  postgres:
    image: docker.io/library/postgres:17
    environment:
      POSTGRES_USER: toolwatch
      POSTGRES_PASSWORD: ${TOOLWATCH_DATABASE_PASSWORD:-toolwatch}
    shm_size: 256mb
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the image's first start runs a passing server on the socket alone.
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, toolwatch]
      interval: 2s
      retries: 60

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./chart/generated/prometheus:/etc/prometheus/rules:ro

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/agents.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/toolwatch.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/toolwatch.yaml:ro
      - ./chart/generated/grafana/alerts.yaml:/etc/grafana/provisioning/alerting/toolwatch.yaml:ro
      - ./chart/generated/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  redis:
  postgres:
