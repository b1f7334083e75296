apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: polylogit
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    terminationGracePeriodSeconds: 40
    containers:
      - name: kserve-container
        image: polylogit
        imagePullPolicy: IfNotPresent
        args: [serve, /mnt/models]
        env:
          # KServe puts what this names at /mnt/models. s3:// and gs:// work too.
          - {name: STORAGE_URI, value: "pvc://polylogit-models/"}
          - {name: POLYLOGIT_DRAIN_DELAY, value: "10"}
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
