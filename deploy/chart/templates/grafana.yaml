{{- /* Grafana's sidecar puts every ConfigMap's files in one folder, so their names carry the release's. */}}
{{- $job := include "toolwatch.job" . }}
{{- $prefix := replace "/" "." $job }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolwatch.metadata" (list . "dashboards") | nindent 2 }}
    grafana_dashboard: "1"
data:
  {{- range $path, $_ := .Files.Glob "generated/grafana/dashboards/*.json" }}
  {{- $dashboard := include "toolwatch.generated" (list $ $path) | fromJson }}
  {{ $prefix }}.{{ base $path }}: {{ set $dashboard "title" (printf "%s (%s)" $dashboard.title $job) | toJson | toJson }}
  {{- end }}
{{- end }}

{{- $alerts := dict "apiVersion" 1 }}
{{- $current := list }}
{{- if eq .Values.monitoring.alerts "grafana" }}
{{- $uid := toJson .Values.monitoring.grafanaDatasourceUid }}
{{- $alerts = include "toolwatch.generated" (list . "generated/grafana/alerts.yaml")
  | replace `"datasourceUid":"prometheus"` (print `"datasourceUid":` $uid) | fromJson }}
{{- range $alerts.groups }}
  {{- $_ := set . "folder" (print "Toolwatch " $prefix) }}
  {{- range .rules }}
    {{- $_ := set .labels "job" $job }}
    {{- $current = append $current (dict "orgId" 1 "uid" .uid) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Grafana keeps a rule whose file has gone, until a file lists it under deleteRules. */}}
{{- $stored := lookup "v1" "ConfigMap" .Release.Namespace (print (include "toolwatch.name" .) "-alerts") }}
{{- $earlier := dig "data" (print $prefix ".yaml") "{}" $stored | fromYaml }}
{{- $retired := list }}
{{- range $earlier.groups | default list | concat (list (dict "rules" $earlier.deleteRules)) }}
  {{- range .rules }}
    {{- $rule := dict "orgId" 1 "uid" .uid }}
    {{- if not (has $rule $current) }}{{ $retired = append $retired $rule }}{{ end }}
  {{- end }}
{{- end }}
{{- with $retired }}{{ $_ := set $alerts "deleteRules" . }}{{ end }}

{{- if or $current $retired }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolwatch.metadata" (list . "alerts") | nindent 2 }}
    grafana_alert: "1"
data:
  {{ $prefix }}.yaml: {{ toYaml $alerts | toJson }}
{{- end }}

{{- if $current }}
---
# Left behind by `helm uninstall`, or ToolwatchDown would fire for ever.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolwatch.metadata" (list . "alerts-removal") | nindent 2 }}
    grafana_alert: "1"
  annotations:
    helm.sh/hook: post-delete
data:
  {{ $prefix }}.removal.yaml: {{ dict "apiVersion" 1 "deleteRules" $current | toYaml | toJson }}
---
# Takes that one's place and is then deleted, so that a later release of the same name keeps its alerts.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolwatch.metadata" (list . "alerts-removal") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
