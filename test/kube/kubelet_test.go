//go:build kube

package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// stopsIn is an annotation: how long the pod takes to obey SIGTERM, unless its
// grace period ends first. "never" is a pod that the kubelet fails to remove.
const stopsIn = "stops-in"

// reportPods stands in for the part of every kubelet that the API server sees.
func reportPods(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		body, err := cluster.Open(ctx, http.MethodGet, "/api/v1/pods?watch=true", nil)
		if err != nil {
			continue
		}
		stopping := map[types.UID]bool{}
		for stream := json.NewDecoder(body); ; {
			var change struct {
				Type   string
				Object corev1.Pod
			}
			if stream.Decode(&change) != nil {
				break
			}
			switch pod := &change.Object; {
			case change.Type == "DELETED" || pod.Spec.NodeName == "":
			case pod.DeletionTimestamp != nil && !stopping[pod.UID]:
				stopping[pod.UID] = true
				go stopPod(pod)
			case pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodPending:
				go startPod(pod)
			}
		}
		_ = body.Close()
	}
}

// A request that fails here is made again when the watch is.
func startPod(pod *corev1.Pod) {
	_ = request(http.MethodPatch, podPath(pod)+"/status", fmt.Sprintf(
		`{metadata: {resourceVersion: %q}, status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}`, pod.ResourceVersion), nil)
}

// stopPod keeps to the first grace period that it is given, as a kubelet does.
func stopPod(pod *corev1.Pod) {
	if pod.Annotations[stopsIn] == "never" {
		return
	}
	takes, _ := time.ParseDuration(pod.Annotations[stopsIn])
	time.Sleep(min(takes, time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second))
	// A kubelet reports that a pod has ended before it removes it.
	_ = request(http.MethodPatch, podPath(pod)+"/status", fmt.Sprintf(`{metadata: {uid: %q}, status: {phase: Failed}}`, pod.UID), nil)
	_ = removePod(pod)
}

func removePod(pod *corev1.Pod) error {
	return request(http.MethodDelete, podPath(pod), fmt.Sprintf(`{gracePeriodSeconds: 0, preconditions: {uid: %q}}`, pod.UID), nil)
}

func podPath(pod *corev1.Pod) string {
	return "/api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name
}
