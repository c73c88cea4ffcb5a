# Three replicas of the proxy behind a Service. Before you apply it, set the image
# and the upstreams, and put seccomp.json on the nodes: see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: percore
data:
  percore.yaml: |
    # A stopping pod accepts until the Service has stopped sending it clients.
    shutdown_delay: 10s
    drain_timeout: 30s
    admin:
      address: ":9090"
    access_log:
      output: stdout
    listeners:
      - name: main
        address: ":8080"
        http: true
        routes:
          - path_prefix: /api
            upstreams:
              - address: api:80
        upstreams: # every other request
          - address: web:80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: percore
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: percore}
  template:
    metadata:
      labels: {app.kubernetes.io/name: percore}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      terminationGracePeriodSeconds: 50 # more than shutdown_delay plus drain_timeout
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: percore}
      containers:
        - name: proxy
          image: registry.example.com/percore:1
          args: [proxy, --config, /etc/percore/percore.yaml]
          ports:
            - {name: proxy, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          # The proxy runs one core for each whole CPU of its limit.
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {cpu: "2", memory: 512Mi}
          securityContext:
            # With RuntimeDefault instead, the nodes need no file and the proxy runs on epoll.
            seccompProfile: {type: Localhost, localhostProfile: percore/seccomp.json}
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/percore, readOnly: true}
      volumes:
        - name: config
          configMap: {name: percore}
---
apiVersion: v1
kind: Service
metadata:
  name: percore
spec:
  selector: {app.kubernetes.io/name: percore}
  ports:
    - {name: proxy, port: 8080, targetPort: proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: percore
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: percore}
