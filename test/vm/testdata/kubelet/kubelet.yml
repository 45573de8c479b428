apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# GKE's default for Spot nodes: 15 s for ordinary pods, and then 15 s for critical ones.
shutdownGracePeriod: 30s
shutdownGracePeriodCriticalPods: 15s

cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Only the relay reaches it.
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# The disk is small, and no image can be pulled again.
evictionHard: {memory.available: 10Mi}
imageGCHighThresholdPercent: 100
# These only cost time under emulation.
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
