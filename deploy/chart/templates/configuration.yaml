{{- /* Takes (list $ suffix key): the value that the cluster has already, so that an upgrade keeps it. */}}
{{- define "toolwatch.generatedSecret" -}}
{{- $root := first . -}}
{{- $stored := lookup "v1" "Secret" $root.Release.Namespace (print (include "toolwatch.name" $root) "-" (index . 1)) -}}
{{- dig "data" (last .) (randAlphaNum 40 | b64enc) $stored -}}
{{- end }}

{{- if not .Values.secrets.web }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "toolwatch.metadata" (list . "web") | nindent 2 }}
data:
  token: {{ include "toolwatch.generatedSecret" (list . "web" "token") | quote }}
{{- end }}

{{- $password := "" }}
{{- if not (or .Values.secrets.redis .Values.redis.url) }}
{{- $password = include "toolwatch.generatedSecret" (list . "redis" "password") }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "toolwatch.metadata" (list . "redis") | nindent 2 }}
data:
  password: {{ quote $password }}
{{- end }}

{{- with .Values.redis.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolwatch.metadata" (list $ "redis-ca") | nindent 2 }}
data:
  ca.crt: {{ toJson . }}
{{- end }}

{{- $database := include "toolwatch.database" . | fromYaml }}
{{- if not (or .Values.secrets.database $database.url) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "toolwatch.metadata" (list . "pg") | nindent 2 }}
data:
  password: {{ include "toolwatch.generatedSecret" (list . "pg" "password") | quote }}
{{- end }}

{{- with $database.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolwatch.metadata" (list $ "database-ca") | nindent 2 }}
data:
  ca.crt: {{ toJson . }}
{{- end }}

{{- with .Values.rubrics.files }}
{{- if $.Values.rubrics.configMap }}{{ fail "rubrics.files and rubrics.configMap are both set; keep one" }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolwatch.metadata" (list $ "rubrics") | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}

{{- /* What deploy/sidecar.yaml reads. The names are fixed, so that one patch serves every release. */}}
{{- $shared := pick .Values.settings "namespace" "idle" "settle" "spool-mb"
  "agent-attribute" "version-attribute" "conversation-attribute" "tool-error-pattern" "dispatch-tool" }}
{{- range $namespace := .Values.sidecar.namespaces }}
{{- $labels := include "toolwatch.labels" $ | fromYaml | toJson }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: toolwatch-sidecar, namespace: {{ quote $namespace }}, labels: {{ $labels }}}
data:
  {{- include "toolwatch.variables" (list $ $shared) | nindent 2 }}
{{- with $password }}
---
apiVersion: v1
kind: Secret
metadata: {name: toolwatch-sidecar, namespace: {{ quote $namespace }}, labels: {{ $labels }}}
data:
  password: {{ quote . }}
{{- end }}
{{- with $.Values.redis.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: toolwatch-sidecar-ca, namespace: {{ quote $namespace }}, labels: {{ $labels }}}
data:
  ca.crt: {{ toJson . }}
{{- end }}
{{- end }}
