apiVersion: v1
kind: ServiceAccount
metadata:
  name: spot-agent
  namespace: spot-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spot-agent
rules:
  # Taint and label the node, and undo that.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  # Follow the node's pods, and delete those whose eviction is refused.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Give a pod that is deleted the DisruptionTarget condition, as an eviction does.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spot-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: spot-agent
subjects:
  - kind: ServiceAccount
    name: spot-agent
    namespace: spot-agent
---
# Kubernetes keeps a node's Events in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spot-agent
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spot-agent
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: spot-agent
subjects:
  - kind: ServiceAccount
    name: spot-agent
    namespace: spot-agent
