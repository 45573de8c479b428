// Package kube tests the agent against a real Kubernetes control plane on
// loopback, with the shipped manifests and image. Run `make test-kube`.
//
// etcd, kube-apiserver, kube-controller-manager and kube-scheduler are real.
// There is no kubelet and no container runtime. In their place, the tests
// register the Node objects, report bound pods as running, remove deleted ones
// after a set time, and run the DaemonSet's container under bubblewrap.
// TestKubelet in test/vm runs a real kubelet.
package kube
