apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spot-agent
  namespace: spot-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: spot-agent
  updateStrategy:
    # No surge: a second agent on a node refuses to start.
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: spot-agent
    spec:
      serviceAccountName: spot-agent
      # The kubelet stops critical pods last.
      priorityClassName: system-node-critical
      # An idle agent exits at once. During an event it finishes first. This is
      # for a rollout: the node's shutdown gives only KUBELET_CRITICAL_GRACE.
      terminationGracePeriodSeconds: 150
      # Under Workload Identity, the metadata server that other pods see has no
      # instance/preempted.
      hostNetwork: true
      # The node's resolver, since the cluster's DNS pods may be among those evicted.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: cloud.google.com/gke-spot, operator: In, values: ["true"]}
              - matchExpressions:
                  - {key: cloud.google.com/gke-provisioning, operator: In, values: [spot]}
      # Every Spot node needs an agent, whatever its taints: cloud.google.com/gke-spot,
      # nvidia.com/gpu, a pool's own, or the agent's spot-agent/going-down, which
      # only a running agent removes.
      tolerations:
        - operator: Exists
      containers:
        - name: spot-agent
          image: spot-agent
          args: [run, --watch-config]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # The node pool's shutdownGracePeriodCriticalPodsSeconds: how long the
            # kubelet's shutdown leaves this pod between SIGTERM and SIGKILL.
            - name: KUBELET_CRITICAL_GRACE
              value: 15s
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            # No CPU limit, which would throttle the one moment that counts.
            limits: {memory: 128Mi}
          securityContext:
            # Root only because the kubelet creates the host paths for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole folder: the kubelet never updates a subPath.
            - {name: config, mountPath: /etc/spot-agent, readOnly: true}
            - {name: state, mountPath: /var/lib/spot-agent}
            - {name: runtime, mountPath: /run/spot-agent}
      volumes:
        - name: config
          configMap: {name: spot-agent}
        # On the host, so that a replaced pod carries on with an event and can report on it.
        - name: state
          hostPath: {path: /var/lib/spot-agent, type: DirectoryOrCreate}
        - name: runtime
          hostPath: {path: /run/spot-agent, type: DirectoryOrCreate}
