apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: polylogit
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: polylogit}
