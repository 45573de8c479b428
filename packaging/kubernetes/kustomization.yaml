# Apply with `kubectl apply -k`. See docs/guides/gke-node.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespace.yaml
  - rbac.yaml
  - own-node-policy.yaml
  - daemonset.yaml

labels:
  - pairs:
      app.kubernetes.io/name: spot-agent

configMapGenerator:
  - name: spot-agent
    namespace: spot-agent
    files:
      - config.yaml
    options:
      # A fixed name lets the running agents reload, where a hash would restart them.
      disableNameSuffixHash: true

images:
  - name: spot-agent
    newName: spot-agent # Set this to where you pushed the image.
    newTag: latest
