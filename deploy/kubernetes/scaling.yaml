# The two metrics come from prometheus-adapter, with the rules in adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: paraserve}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: paraserve}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: paraserve_live_saturation}
        target: {type: AverageValue, averageValue: 700m}
    # A full queue is a minute's wait, so this is about three seconds.
    - type: Pods
      pods:
        metric: {name: paraserve_queue_saturation}
        target: {type: AverageValue, averageValue: 50m}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: paraserve}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: paraserve}}
