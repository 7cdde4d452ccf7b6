{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "toolwatch.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "toolwatch.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* An empty `from` admits everyone, so an empty list of peers must leave its rule out. */}}
    {{- with .Values.networkPolicy.otlpFrom }}
    - ports: [{port: 4317}, {port: 4318}]
      from: {{ toJson . }}
    {{- end }}
    {{- with .Values.networkPolicy.webFrom }}
    - ports: [{port: 4319}]
      from: {{ toJson . }}
    {{- end }}
    {{- if not (include "toolwatch.database" . | fromYaml).url }}
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchLabels:
              {{- include "toolwatch.componentSelector" (list . "web") | nindent 14 }}
    {{- end }}
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels:
              {{- include "toolwatch.selector" . | nindent 14 }}
        {{- with .Values.sidecar.namespaces }}
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
          podSelector:
            matchLabels: {toolwatch/sidecar: "true"}
        {{- end }}
{{- end }}
