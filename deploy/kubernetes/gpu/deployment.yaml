apiVersion: apps/v1
kind: Deployment
metadata:
  name: polylogit
spec:
  strategy:
    # A cluster seldom has a spare GPU for one more pod.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: polylogit
          env:
            - {name: POLYLOGIT_DEVICE, value: cuda}
          resources:
            requests: {memory: 2Gi}
            limits: {memory: 4Gi, nvidia.com/gpu: 1}
