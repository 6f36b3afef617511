# A Service balances connections, and a gRPC client keeps one for good. This balances calls.
apiVersion: apps/v1
kind: Deployment
metadata: {name: paraserve-balancer}
spec:
  replicas: 2
  selector: {matchLabels: {app: paraserve-balancer}}
  template:
    metadata: {labels: {app: paraserve-balancer}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 300
      securityContext: {runAsNonRoot: true, runAsUser: 99, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: haproxy
          image: haproxy:3.2
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: PODS, value: paraserve-pods.$(NAMESPACE).svc.cluster.local}
            - {name: GRPC_BIND, value: ":50051"}
            - {name: HTTP_BIND, value: ":8080"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          readinessProbe: {tcpSocket: {port: grpc}}
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: config, mountPath: /usr/local/etc/haproxy}]
      volumes: [{name: config, configMap: {name: paraserve-balancer}}]
---
apiVersion: v1
kind: Service
metadata: {name: paraserve}
spec:
  selector: {app: paraserve-balancer}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 8080}
