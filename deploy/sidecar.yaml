# A strategic merge patch that adds the `receive` sidecar to an agent's Deployment. See docs/deployment.md.
# The agent needs no change: OpenTelemetry SDKs send to localhost unless told otherwise.
spec:
  template:
    metadata:
      labels:
        toolwatch/sidecar: "true" # The chart's network policy and PodMonitor select this.
    spec:
      initContainers:
        - name: toolwatch
          image: toolwatch:0.1.0
          restartPolicy: Always # A native sidecar: it starts before the agent and stops after it.
          args: [serve, --roles=receive, --host=127.0.0.1, --web-host=$(POD_IP)]
          envFrom:
            - configMapRef: {name: toolwatch-sidecar}
          env:
            - name: POD_IP # For probes and Prometheus, whether it is IPv4 or IPv6.
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: TOOLWATCH_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: toolwatch-sidecar, key: password, optional: true}
          ports:
            - {name: toolwatch, containerPort: 4319}
          # There is no readiness probe: it would count toward the readiness of the agent's pod.
          startupProbe:
            httpGet: {path: /readyz, port: 4319}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 4319}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 25m, memory: 96Mi}
            limits: {memory: 320Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: toolwatch-redis-ca, mountPath: /etc/toolwatch/redis, readOnly: true}
      volumes:
        - name: toolwatch-redis-ca
          configMap: {name: toolwatch-sidecar-ca, optional: true}
