# It needs metrics-server. Without that it only keeps the least number of pods.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: polylogit
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: polylogit}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        # 70% of a pod's limit. A target of type Utilization would be a share of its far lower request.
        target: {type: AverageValue, averageValue: 700m}
