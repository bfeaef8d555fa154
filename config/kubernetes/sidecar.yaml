# keepwarm as a native sidecar (Kubernetes 1.29 or later). Set the two images, the upstream and the rules.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keepwarm
data:
  keepwarm.toml: |
    upstream = "redis://redis:6379"
    log_format = "json"
    # The default is one thread for each CPU of the node, since the container has no CPU limit.
    threads = 1

    [[rule]]
    pattern = "product:*"
    max_keep = "1h"
    stampede_protection = true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: app
  template:
    metadata:
      labels:
        app.kubernetes.io/name: app
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9380"
    spec:
      initContainers:
        # An init container that always restarts starts before the application and stops after it.
        - name: keepwarm
          restartPolicy: Always
          image: registry.example.com/keepwarm:0.2.0
          env:
            - name: KEEPWARM_CONFIG
              value: /etc/keepwarm/keepwarm.toml
            # Only this pod may connect. The image's default is every interface.
            - name: KEEPWARM_LISTEN
              value: 127.0.0.1:6380
          ports:
            - name: keepwarm-admin
              containerPort: 9380
          # Both probes ignore Redis. There is no readiness probe: a sidecar's counts for its whole
          # pod, so /readyz would take every pod out of service when Redis fails.
          startupProbe:
            httpGet: { path: /healthz, port: keepwarm-admin }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: keepwarm-admin }
            periodSeconds: 10
            timeoutSeconds: 3
          # No CPU limit: throttling the sidecar would delay every request to Redis.
          resources:
            requests: { cpu: 100m, memory: 32Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # The whole volume: with subPath, changes to the ConfigMap would never arrive.
          volumeMounts:
            - name: keepwarm
              mountPath: /etc/keepwarm
              readOnly: true
      containers:
        - name: app
          image: registry.example.com/app:1.0.0
          env:
            - name: REDIS_URL
              value: redis://127.0.0.1:6380
      volumes:
        - name: keepwarm
          configMap:
            name: keepwarm
