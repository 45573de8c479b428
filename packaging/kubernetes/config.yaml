# The agent's config on every Spot node. See docs/guides/gke-node.md.
notice: 0s # as the nodes' VMs were created: 0s or 120s
console: /dev/null # a pod has none; the summary is in its log

handlers:
  - name: node
    type: kubernetes
    # Once the node is back, delete its pods that a shutdown left Failed.
    delete_failed_pods: false
