image:
  # Required. No image is published: build the Dockerfile and push it to your registry.
  repository: ""
  tag: "" # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# Flags of `toolwatch serve`, without the dashes in front. Every role gets the same ones.
settings:
  retention-mb: 1024
  spool-mb: 256
  # judge-model: openai/gpt-4o-mini
  # redact-pattern: ['ACCT-\d{8}']

# Names of Secrets that you keep in the release's namespace.
secrets:
  web: "" # Key `token`, for the pages and the API, and if you like `read-token` and `feedback-token`. Default: generated once.
  redis: "" # Key `password`. Default: generated once for the bundled Redis; none for an external one.
  database: "" # Key `password`. Default: generated once for the bundled Postgres; none for an external one.
  judge: "" # Each key becomes a variable of the judge role alone, such as OPENAI_API_KEY.
  otlp: "" # Key `token`, which senders to the receive Service must then present.
  otlpTls: "" # A kubernetes.io/tls Secret, which turns TLS on for the receive Service.

# Either one. A change reaches running pods without a restart. Default: the built-in rubric.
rubrics:
  files: {} # File name: its text.
  configMap: ""

# One Deployment each. A role also takes nodeSelector, tolerations, affinity, podAnnotations and serviceAccountName.
roles:
  receive: # For Collectors, and agents without a sidecar. With sidecars alone, set replicas to 0.
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 384Mi}
  evaluate:
    replicas: 2
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 2Gi}
  judge: # Runs only when settings.judge-model is set.
    replicas: 1
    resources:
      requests: {cpu: 100m, memory: 512Mi}
      limits: {memory: 1Gi}
  web:
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 1Gi}

# Scales two roles on their backlog, from their `replicas` upward. Needs KEDA and monitoring.prometheusOperator.
autoscaling:
  enabled: false
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090
  evaluate: {maxReplicas: 8, backlogPerReplica: 500} # Traces that are due to be evaluated.
  judge: {maxReplicas: 4, backlogPerReplica: 200} # Jobs in the queue.

redis:
  # An external Redis: redis://, rediss://, or redis+sentinel://HOST:PORT,.../NAME (rediss+sentinel:// for TLS).
  url: ""
  ca: "" # PEM of a private authority that signed its certificate: --set-file redis.ca=ca.pem
  # One pod with a volume, used when there is no url. It also takes the scheduling keys that a role takes.
  bundled:
    image: docker.io/library/redis:7.4
    maxmemoryMb: 0 # Default: 1.25 times (retention-mb + spool-mb), plus 256.
    appendfsync: everysec # `always` loses nothing acknowledged when the node dies, and is slower.
    cpu: 250m
    storage: 10Gi
    storageClassName: ""

# Where history is kept. Only the web role connects.
database:
  # An external PostgreSQL: postgresql://USER@HOST:5432/NAME, with libpq's parameters, such as ?sslmode=verify-full.
  url: ""
  ca: "" # PEM of the authority that signed its certificate: --set-file database.ca=ca.pem
  # One pod with a volume, used when there is no url. It also takes the scheduling keys that a role takes.
  bundled:
    image: docker.io/library/postgres:17
    cpu: 250m
    memoryMb: 1024 # Requested; the limit is twice this.
    storage: 20Gi # 1.5 times settings.history-gb (10 by default), plus 2 GiB, or more.
    storageClassName: "" # Default: that of redis.bundled, as for nodeSelector and tolerations.

ipv6: false # Listen on IPv6 as well as IPv4. A cluster whose pods have IPv6 addresses needs this.

sidecar:
  # Namespaces whose agents get deploy/sidecar.yaml. Each must exist, and is given the way into Redis.
  namespaces: []

monitoring:
  toolwatchUrl: http://localhost:4319 # Where people open the pages. Alerts and dashboards link there.
  runbookUrl: "" # Your own copy of docs/alerts.md. Default: the one at toolwatchUrl/runbook.
  prometheusOperator: false # PodMonitors and a PrometheusRule.
  labels: {} # What your Prometheus selects those by, such as {release: kube-prometheus-stack}.
  dashboards: false # A ConfigMap for Grafana's sidecar.
  alerts: prometheus # Who evaluates them: prometheus (in the PrometheusRule), grafana (through its sidecar) or none.
  grafanaDatasourceUid: prometheus # Only for alerts: grafana.

networkPolicy:
  enabled: true
  # NetworkPolicy peers. Redis admits only this release and its sidecars, and Postgres only the web role.
  otlpFrom: [{namespaceSelector: {}}]
  webFrom: [{namespaceSelector: {}}] # Include Prometheus: /metrics is on the web port.

# For every role, such as a proxy's variables or the file behind settings.drift-baseline.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
