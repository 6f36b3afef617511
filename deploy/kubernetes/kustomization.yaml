apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml, balancer.yaml, scaling.yaml]
configMapGenerator:
  - name: paraserve-balancer
    files: [haproxy.cfg]
images:
  # Build the Dockerfile's cuda target, push it, and put its name here.
  - {name: paraserve, newName: paraserve, newTag: cuda}
