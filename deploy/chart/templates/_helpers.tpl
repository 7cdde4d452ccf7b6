{{/* Short enough for the longest suffix, and for the hash that a StatefulSet adds to a label. */}}
{{- define "toolwatch.name" -}}
{{- contains "toolwatch" .Release.Name | ternary .Release.Name (print .Release.Name "-toolwatch") | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* Prometheus's `job` for this release and its sidecars, which keeps several releases apart. */}}
{{- define "toolwatch.job" -}}
{{ .Release.Namespace }}/{{ include "toolwatch.name" . }}
{{- end }}

{{- define "toolwatch.selector" -}}
app.kubernetes.io/name: toolwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolwatch.labels" -}}
{{ include "toolwatch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "toolwatch.componentSelector" -}}
{{ include "toolwatch.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ suffix). */}}
{{- define "toolwatch.metadata" -}}
name: {{ include "toolwatch.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "toolwatch.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The roles that run, as a YAML map. */}}
{{- define "toolwatch.roles" -}}
{{- get .Values.settings "judge-model" | empty | ternary (omit .Values.roles "judge") .Values.roles | toYaml -}}
{{- end }}

{{- define "toolwatch.redisUrl" -}}
{{- $url := .Values.redis.url | default (printf "redis://%s-redis.%s.svc:6379" (include "toolwatch.name" .) .Release.Namespace) -}}
{{- if .Values.redis.ca -}}
  {{- if not (hasPrefix "rediss" $url) }}{{ fail "redis.ca needs a redis.url that starts with rediss" }}{{ end -}}
  {{- $url = print $url (contains "?" $url | ternary "&" "?") "ssl_ca_certs=/etc/toolwatch/redis/ca.crt" -}}
{{- end -}}
{{- $url -}}
{{- end }}

{{/* The Secret with Redis's password, if it has one. */}}
{{- define "toolwatch.redisSecret" -}}
{{- .Values.secrets.redis | default (empty .Values.redis.url | ternary (print (include "toolwatch.name" .) "-redis") "") -}}
{{- end }}

{{/*
`database` of the values, as YAML. Its defaults are repeated here because `helm upgrade --reuse-values` reads no
values.yaml. A cluster that needs a storage class or a place named for Redis needs them for Postgres too.
*/}}
{{- define "toolwatch.database" -}}
{{- $bundled := dict "image" "docker.io/library/postgres:17" "cpu" "250m" "memoryMb" 1024 "storage" "20Gi" -}}
{{- $bundled = merge $bundled (pick .Values.redis.bundled "storageClassName" "nodeSelector" "tolerations") -}}
{{- merge (.Values.database | default dict | deepCopy) (dict "bundled" $bundled) | toYaml -}}
{{- end }}

{{- define "toolwatch.databaseUrl" -}}
{{- $database := include "toolwatch.database" . | fromYaml -}}
{{- $url := $database.url | default (printf "postgresql://toolwatch@%s-pg.%s.svc:5432/toolwatch" (include "toolwatch.name" .) .Release.Namespace) -}}
{{- if $database.ca -}}
  {{- if not (contains "sslmode=verify-" $url) }}{{ fail "database.ca needs a database.url with sslmode=verify-full or verify-ca" }}{{ end -}}
  {{- $url = print $url "&sslrootcert=/etc/toolwatch/database/ca.crt" -}}
{{- end -}}
{{- $url -}}
{{- end }}

{{/* The Secret with the database's password, if it has one. */}}
{{- define "toolwatch.databaseSecret" -}}
{{- $bundled := empty (include "toolwatch.database" . | fromYaml).url -}}
{{- .Values.secrets.database | default ($bundled | ternary (print (include "toolwatch.name" .) "-pg") "") -}}
{{- end }}

{{/* Takes (list $ settings), and gives a YAML map of TOOLWATCH_ variables. */}}
{{- define "toolwatch.variables" -}}
TOOLWATCH_REDIS_URL: {{ include "toolwatch.redisUrl" (first .) | toJson }}
{{- range $name, $value := last . }}
  {{- if kindIs "slice" $value }}{{ $value = join "\n" $value }}{{ end }}
  {{- /* toString would turn 2000000 into 2e+06. */}}
  {{- if not (kindIs "string" $value) }}{{ $value = toJson $value }}{{ end }}
TOOLWATCH_{{ $name | upper | replace "-" "_" }}: {{ toJson $value }}
{{- end }}
{{- end }}

{{/* Takes (list $ the values of a role or a store, a user id). With the next one, this meets the `restricted` level. */}}
{{- define "toolwatch.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with pick (index . 1) "nodeSelector" "tolerations" "affinity" "serviceAccountName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "toolwatch.containerSecurity" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ path): a generated file as JSON, with this release's job and links in place of the defaults. */}}
{{- define "toolwatch.generated" -}}
{{- $monitoring := (first .).Values.monitoring -}}
{{- $pages := trimSuffix "/" $monitoring.toolwatchUrl -}}
{{- /* A relative link leads nowhere from a pager, and releases upgraded with --reuse-values hold this one. */ -}}
{{- $runbook := has $monitoring.runbookUrl (list "" "docs/alerts.md") | ternary (print $pages "/runbook") $monitoring.runbookUrl -}}
{{- (first .).Files.Get (last .) | fromYaml | toJson
  | replace `job=~\".*\"` (printf `job=\"%s\"` (include "toolwatch.job" (first .)))
  | replace "http://localhost:4319" $pages
  | replace (print $pages "/runbook") $runbook
  | replace `"uid":"toolwatch-` (printf `"uid":"%s-` (include "toolwatch.job" (first .) | sha256sum | trunc 8)) -}}
{{- end }}
