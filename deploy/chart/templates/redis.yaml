{{- if not .Values.redis.url }}
{{- $own := .Values.redis.bundled }}
{{- $capped := addf (get .Values.settings "retention-mb") (get .Values.settings "spool-mb") }}
{{- /* The rest holds what those two caps leave out: the judge's queue, drift counts, and the ids of recent spans. */}}
{{- $maxmemory := $own.maxmemoryMb | default (mulf $capped 1.25 | addf 256) | ceil }}
{{- if le $maxmemory $capped }}
  {{- fail (printf "redis.bundled.maxmemoryMb is %v; it must be above retention-mb + spool-mb, which is %v" $maxmemory $capped) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "toolwatch.metadata" (list . "redis") | nindent 2 }}
spec:
  selector:
    {{- include "toolwatch.componentSelector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "toolwatch.metadata" (list . "redis") | nindent 2 }}
spec:
  serviceName: {{ include "toolwatch.name" . }}-redis
  replicas: 1
  selector:
    matchLabels:
      {{- include "toolwatch.componentSelector" (list . "redis") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolwatch.componentSelector" (list . "redis") | nindent 8 }}
      annotations: {{ $own.podAnnotations | default dict | toJson }}
    spec:
      {{- include "toolwatch.pod" (list . $own 65532) | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote $own.image }}
          command: [redis-server]
          args: [
            --bind, 0.0.0.0,{{ if .Values.ipv6 }} "::",{{ end }}
            --dir, /data,
            --requirepass, $(REDISCLI_AUTH),
            --appendonly, "yes",
            --appendfsync, {{ $own.appendfsync | default "everysec" }},
            --rdbcompression, "no",
            --save, "",
            --maxmemory, {{ int64 $maxmemory }}mb,
            --maxmemory-policy, noeviction,
          ]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: {{ include "toolwatch.redisSecret" . | quote }}, key: password}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: redis, containerPort: 6379}
          # PING fails while the AOF loads. That must keep clients away, and never restart Redis.
          readinessProbe:
            exec: {command: [sh, -c, 'redis-cli -e -h "$POD_IP" ping']}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            failureThreshold: 6
          resources:
            requests: {cpu: {{ quote $own.cpu }}, memory: {{ int64 $maxmemory }}Mi}
            # Rewriting the AOF forks, and pages that change meanwhile are copied.
            limits: {memory: {{ mulf $maxmemory 2 | int64 }}Mi}
          {{- include "toolwatch.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $own.storage }}}
{{- end }}
