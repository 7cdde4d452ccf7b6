{{- $database := include "toolwatch.database" . | fromYaml }}
{{- if not $database.url }}
{{- $own := $database.bundled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "toolwatch.metadata" (list . "pg") | nindent 2 }}
spec:
  selector:
    {{- include "toolwatch.componentSelector" (list . "postgres") | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "toolwatch.metadata" (list . "pg") | nindent 2 }}
spec:
  serviceName: {{ include "toolwatch.name" . }}-pg
  replicas: 1
  selector:
    matchLabels:
      {{- include "toolwatch.componentSelector" (list . "postgres") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolwatch.componentSelector" (list . "postgres") | nindent 8 }}
      annotations: {{ $own.podAnnotations | default dict | toJson }}
    spec:
      {{- /* initdb needs a user with a name, and 999 is `postgres` in the image. */}}
      {{- include "toolwatch.pod" (list . $own 999) | nindent 6 }}
      containers:
        - name: postgres
          image: {{ quote $own.image }}
          # The image's own entry point sets a password only once. This sets it at each start, so that a claim
          # left by an earlier release opens with the new release's password.
          command:
            - sh
            - -ec
            - |
              run_sql() { postgres --single -D "$1" -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null; }
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                initdb -D "$PGDATA.new" -U postgres --auth=peer --auth-host=scram-sha-256 -E UTF8 --locale=C.UTF-8 --data-checksums
                echo "host toolwatch toolwatch all scram-sha-256" >>"$PGDATA.new/pg_hba.conf"
                printf '%s\n' "CREATE ROLE toolwatch LOGIN" "CREATE DATABASE toolwatch OWNER toolwatch" | run_sql "$PGDATA.new"
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 700 "$PGDATA" # The kubelet opens a volume to its group, which Postgres refuses.
              printenv PASSWORD | sed "s/'/''/g; s/.*/ALTER ROLE toolwatch PASSWORD '&'/" | run_sql "$PGDATA"
              exec postgres "$@"
            - postgres
          args:
            - --listen-addresses={{ .Values.ipv6 | default false | ternary "*" "0.0.0.0" }}
            - --unix-socket-directories=/var/run/postgresql
            - --shared-buffers={{ div $own.memoryMb 4 }}MB
            - --random-page-cost=1.1
          env:
            - {name: PGDATA, value: /data/postgres}
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "toolwatch.databaseSecret" . | quote }}, key: password}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: postgres, containerPort: 5432}
          # There is no liveness probe: recovery may take long, and a restart would only begin it again.
          readinessProbe:
            exec: {command: [sh, -c, 'pg_isready -q -h "$POD_IP" -U toolwatch']}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: {{ quote $own.cpu }}, memory: {{ int64 $own.memoryMb }}Mi}
            limits: {memory: {{ mul $own.memoryMb 2 }}Mi}
          {{- include "toolwatch.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: socket, emptyDir: {sizeLimit: 1Mi}}
        - {name: shared-memory, emptyDir: {medium: Memory}} # Parallel queries outgrow a container's own 64 MiB.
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
