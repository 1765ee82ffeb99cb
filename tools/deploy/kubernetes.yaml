# Three routers, linked to each other. The secret `tamis-tokens` must exist: see docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tamis
data:
  tamis.toml: |
    version = 2
    listen = "0.0.0.0:7420"
    api = "0.0.0.0:7421"
    state = "/var/lib/tamis"
    history = "/var/lib/tamis-history/events"
    # The kubelet updates the mounted ConfigMap and Secret, and sends no signal.
    reload_on_change = true
    log_format = "json"
    tokens = "tokens.toml"
    peer_token_file = "/run/secrets/tamis/peer"
    # Every replica, however many there are, links to these three. Spare links stand by.
    peers = ["tamis-0.tamis-peers:7420", "tamis-1.tamis-peers:7420", "tamis-2.tamis-peers:7420"]

    [tuning]
    # 8 GiB, on a volume of 10.
    history.bytes = 8_589_934_592
    # The longest that a hand-over takes.
    timeout.drain_ms = 20_000
  tokens.toml: |
    version = 2

    [[token]]
    name = "peer"
    secret_file = "/run/secrets/tamis/peer"
    peer = true
    publish = ["*"]
    subscribe = ["*"]
    declare = true

    [[token]]
    name = "client"
    secret_file = "/run/secrets/tamis/client"
    publish = ["*"]
    subscribe = ["*"]
    declare = true

    [[token]]
    name = "admin"
    secret_file = "/run/secrets/tamis/admin"
    read = true
    administer = true

    [[token]]
    name = "metrics"
    secret_file = "/run/secrets/tamis/metrics"
    read = true
---
# Gives each router a name of its own, by which it is linked to and scraped.
apiVersion: v1
kind: Service
metadata:
  name: tamis-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tamis
  ports:
    - name: events
      port: 7420
    - name: http
      port: 7421
---
# For clients, to whom any router will do.
apiVersion: v1
kind: Service
metadata:
  name: tamis
spec:
  selector:
    app.kubernetes.io/name: tamis
  ports:
    - name: events
      port: 7420
    - name: http
      port: 7421
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tamis
spec:
  serviceName: tamis-peers
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tamis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tamis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than `preStop` and `timeout.drain_ms` together.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tamis
      containers:
        - name: tamis
          image: tamis:0.1.1
          args: [run, --config, /etc/tamis/tamis.toml, --name, $(POD_NAME)]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: events
              containerPort: 7420
            - name: http
              containerPort: 7421
          # The router serves on while the Service forgets this pod. SIGTERM then has it hand over, and the
          # clients that it sends away reach another. The kubelet does the sleeping, so the image needs no shell.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          # Whole CPUs, with limits equal to requests, are what the static CPU manager gives a pod to itself.
          # The queues alone may take 1 GiB (`queue.total_bytes`).
          resources:
            limits:
              cpu: "2"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/tamis
              readOnly: true
            - name: tokens
              mountPath: /run/secrets/tamis
              readOnly: true
            - name: state
              mountPath: /var/lib/tamis
            - name: history
              mountPath: /var/lib/tamis-history
      volumes:
        - name: config
          configMap:
            name: tamis
        - name: tokens
          secret:
            secretName: tamis-tokens
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
    - metadata:
        name: history
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tamis
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tamis
