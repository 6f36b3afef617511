# A StatefulSet only so that each replica keeps a model cache of its own. Servers hold no state.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: paraserve}
spec:
  serviceName: paraserve-pods
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: {matchLabels: {app: paraserve}}
  template:
    metadata:
      labels: {app: paraserve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      # Or the Service named paraserve would set PARASERVE_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # 5 s for the balancer to notice, 20 s of --drain-seconds, and 8 s for the last finals.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: paraserve
          image: paraserve
          env:
            # Without a CPU limit, the server would count all of the node's cores.
            - {name: PARASERVE_WORKERS, value: "5"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: "8", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: "1"}
          # The first start downloads and verifies the models.
          startupProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, failureThreshold: 360}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 3}
          # Replacing a lost engine takes the workers away for a few seconds.
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /cache}
            - {name: uploads, mountPath: /tmp}
      volumes: [{name: uploads, emptyDir: {}}]
  volumeClaimTemplates:
    - metadata: {name: models}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: paraserve-pods}
spec:
  clusterIP: None
  selector: {app: paraserve}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8080}
