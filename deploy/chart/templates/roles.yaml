{{- $name := include "toolwatch.name" . }}
{{- $secrets := .Values.secrets }}
{{- $repository := required "image.repository is not set. Build the Dockerfile, push it to your registry, and name it here." .Values.image.repository }}
{{- $rubrics := .Values.rubrics.configMap | default (empty .Values.rubrics.files | ternary "" (print $name "-rubrics")) }}
{{- range $role, $own := include "toolwatch.roles" . | fromYaml }}
{{- $receives := eq $role "receive" }}
{{- $tls := and $receives $secrets.otlpTls }}
{{- $databaseCa := and (eq $role "web") (include "toolwatch.database" $ | fromYaml).ca }}
{{- $readsRubrics := and $rubrics (not $receives) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toolwatch.metadata" (list $ $role) | nindent 2 }}
spec:
  {{- if not (and $.Values.autoscaling.enabled (hasKey $.Values.autoscaling $role)) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "toolwatch.componentSelector" (list $ $role) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolwatch.componentSelector" (list $ $role) | nindent 8 }}
      annotations: {{ $own.podAnnotations | default dict | toJson }}
    spec:
      {{- include "toolwatch.pod" (list $ $own 65532) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "toolwatch.componentSelector" (list $ $role) | nindent 14 }}
      containers:
        - name: toolwatch
          image: {{ print $repository ":" ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - serve
            - --roles={{ $role }}
            - {{ $.Values.ipv6 | default false | ternary "--host=::" "--host=0.0.0.0" | quote }}
            {{- if $readsRubrics }}
            - --rubrics=/etc/toolwatch/rubrics
            {{- end }}
            {{- if $tls }}
            - --tls-cert=/etc/toolwatch/tls/tls.crt
            - --tls-key=/etc/toolwatch/tls/tls.key
            {{- end }}
          env:
            {{- range $variable, $value := include "toolwatch.variables" (list $ $.Values.settings) | fromYaml }}
            {{- /* Kubernetes expands $(NAME) and $$ in a value, and a pattern may hold either. */}}
            - {name: {{ $variable }}, value: {{ $value | replace "$" "$$" | toJson }}}
            {{- end }}
            {{- with include "toolwatch.redisSecret" $ }}
            - name: TOOLWATCH_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
            {{- end }}
            {{- if eq $role "web" }}
            - name: TOOLWATCH_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $secrets.web | default (print $name "-web") | quote }}, key: token}}
            {{- with $secrets.web }}
            - name: TOOLWATCH_READ_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: read-token, optional: true}}
            - name: TOOLWATCH_FEEDBACK_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: feedback-token, optional: true}}
            {{- end }}
            - {name: TOOLWATCH_DATABASE_URL, value: {{ include "toolwatch.databaseUrl" $ | replace "$" "$$" | toJson }}}
            {{- with include "toolwatch.databaseSecret" $ }}
            - name: TOOLWATCH_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
            {{- end }}
            {{- end }}
            {{- if and $receives $secrets.otlp }}
            - name: TOOLWATCH_OTLP_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote $secrets.otlp }}, key: token}}
            {{- end }}
            {{- range $.Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- if and (eq $role "judge") $secrets.judge }}
          envFrom:
            - secretRef: {name: {{ quote $secrets.judge }}}
          {{- end }}
          ports:
            - {name: web, containerPort: 4319}
            {{- if $receives }}
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: web}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if has $role (list "receive" "web") }}
          lifecycle:
            # Requests keep coming until every node has taken the pod out of the Service.
            preStop: {sleep: {seconds: 5}}
          {{- end }}
          resources: {{ toJson $own.resources }}
          {{- include "toolwatch.containerSecurity" $ | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $readsRubrics }}
            - {name: rubrics, mountPath: /etc/toolwatch/rubrics, readOnly: true}
            {{- end }}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/toolwatch/tls, readOnly: true}
            {{- end }}
            {{- if $.Values.redis.ca }}
            - {name: redis-ca, mountPath: /etc/toolwatch/redis, readOnly: true}
            {{- end }}
            {{- if $databaseCa }}
            - {name: database-ca, mountPath: /etc/toolwatch/database, readOnly: true}
            {{- end }}
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        {{- if $readsRubrics }}
        - {name: rubrics, configMap: {name: {{ quote $rubrics }}}}
        {{- end }}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ quote $secrets.otlpTls }}}}
        {{- end }}
        {{- if $.Values.redis.ca }}
        - {name: redis-ca, configMap: {name: {{ $name }}-redis-ca}}
        {{- end }}
        {{- if $databaseCa }}
        - {name: database-ca, configMap: {name: {{ $name }}-database-ca}}
        {{- end }}
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "toolwatch.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "toolwatch.componentSelector" (list $ $role) | nindent 6 }}
{{- end }}
