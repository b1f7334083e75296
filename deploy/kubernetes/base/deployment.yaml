apiVersion: apps/v1
kind: Deployment
metadata:
  name: polylogit
spec:
  # No `replicas`: the autoscaler owns that number, and every apply would reset it.
  strategy:
    # The share is rounded down. So of two or three pods, none stops until its replacement is ready.
    # Of four or more, one may stop first, which makes room on a full node.
    rollingUpdate: {maxUnavailable: 25%, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # The drain delay, then 20 s for accepted requests, then a margin.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: polylogit}
      containers:
        - name: polylogit
          image: polylogit:serve
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            # Nodes and ingresses learn that a pod is going only after it has had SIGTERM.
            - {name: POLYLOGIT_DRAIN_DELAY, value: "10"}
          # Any other setting, such as a prediction log or a collector of traces.
          envFrom:
            - configMapRef: {name: polylogit, optional: true}
            - secretRef: {name: polylogit, optional: true}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            # The CPU limit sets the number of workers.
            # The request is lower, so that a rollout's extra pod fits on a node of two CPUs.
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          configMap: {name: polylogit-models}
