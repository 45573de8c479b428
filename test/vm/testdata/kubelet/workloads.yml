# Each pod runs "workload NAME SECONDS", and so needs that long after SIGTERM.
apiVersion: v1
kind: List
items:
  # It fits into the kubelet's 15 s.
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: train}
    spec:
      backoffLimit: 0
      podFailurePolicy: &ignore-disruptions
        rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
      template:
        metadata: {labels: {app: train}}
        spec:
          <<: &pod
            hostNetwork: true
            dnsPolicy: Default
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: 30
            volumes:
              - {name: data, hostPath: {path: /data}}
              - {name: test, hostPath: {path: /opt/test}}
          restartPolicy: Never
          containers:
            - <<: &container
                name: workload
                image: registry.test/box:v1
                command: [sh, /opt/test/workload]
                volumeMounts:
                  - {name: data, mountPath: /data}
                  - {name: test, mountPath: /opt/test}
              args: [train, "7"]

  # The same, but with no rule for disruptions.
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: naive}
    spec:
      backoffLimit: 0
      template:
        metadata: {labels: {app: naive}}
        spec:
          <<: *pod
          restartPolicy: Never
          containers: [{<<: *container, args: [naive, "1"]}]

  # It is always killed, so its end is reported at the last moment.
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: stuck}
    spec:
      backoffLimit: 0
      podFailurePolicy: *ignore-disruptions
      template:
        metadata: {labels: {app: stuck}}
        spec:
          <<: *pod
          restartPolicy: Never
          containers: [{<<: *container, args: [stuck, "600"]}]

  # It needs more than the kubelet's 15 s, but less than the agent's 23 s.
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: slow}
    spec:
      selector: {matchLabels: {app: slow}}
      template:
        metadata: {labels: {app: slow}}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [slow, "18"]}]

  # It stands for the node's own pods, such as kube-proxy, which the kubelet stops last.
  # While it stops, the kubelet has time to report the pods that it has killed.
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: proxy}
    spec:
      selector: {matchLabels: {app: proxy}}
      template:
        metadata: {labels: {app: proxy}}
        spec:
          <<: *pod
          priorityClassName: system-cluster-critical
          containers: [{<<: *container, args: [proxy, "4"]}]
