apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: &name polylogit
  # KServe would otherwise publish every route, the console and feedback among them, with no key.
  labels:
    networking.kserve.io/visibility: cluster-local
    networking.knative.dev/visibility: cluster-local
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    containers:
      - name: kserve-container
        image: polylogit:serve
        imagePullPolicy: IfNotPresent
        args: [serve, /mnt/models]
        env:
          # KServe puts what this names at /mnt/models. s3:// and gs:// work too.
          - {name: STORAGE_URI, value: "pvc://polylogit-models/"}
          # KServe's graphs call the model by the service's name, whatever its file is called.
          - {name: POLYLOGIT_ALIAS, value: *name}
          # Knative allows no terminationGracePeriodSeconds, so these fit in Kubernetes' default of 30 s.
          - {name: POLYLOGIT_DRAIN_DELAY, value: "10"}
          - {name: POLYLOGIT_DRAIN_TIMEOUT, value: "15"}
        ports:
          - {containerPort: 8080, protocol: TCP}
        readinessProbe:
          httpGet: {path: /health/ready, port: 8080}
          periodSeconds: 2
          timeoutSeconds: 2
        resources:
          requests: {cpu: "1", memory: 256Mi}
          limits: {cpu: "1", memory: 1Gi}
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
