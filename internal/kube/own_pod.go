package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"spot-agent/internal/ui/humanize"
)

const (
	criticalGraceVariable = "KUBELET_CRITICAL_GRACE"
	// defaultCriticalGrace is GKE's shutdownGracePeriodCriticalPods.
	defaultCriticalGrace = 15 * time.Second
)

// OwnPod returns the agent's pod as namespace/name, from the variables that the
// DaemonSet sets, or "" if it runs in none.
func OwnPod() string {
	if name := os.Getenv("POD_NAME"); name != "" {
		return os.Getenv("POD_NAMESPACE") + "/" + name
	}
	return ""
}

// CriticalGrace is how long after SIGTERM the kubelet's shutdown kills the agent's
// pod. No API that the agent may read tells it. With an error, it is GKE's default.
func CriticalGrace() (time.Duration, error) {
	text := os.Getenv(criticalGraceVariable)
	if text == "" {
		return defaultCriticalGrace, nil
	}
	grace, err := humanize.ParseDuration(text)
	if err != nil || grace <= 0 {
		return defaultCriticalGrace, fmt.Errorf("$%s is %q, and must be a time such as 15s", criticalGraceVariable, text)
	}
	return grace, nil
}

// OwnDeletion asks whether the agent's pod is being deleted, as in a rollout, and
// with what grace period. The kubelet's shutdown stops a pod without deleting it.
func (n *Node) OwnDeletion(ctx context.Context) (grace time.Duration, deleted bool, err error) {
	api, err := n.connect()
	if err != nil {
		return 0, false, err
	}
	defer api.close()
	// A list, as the agent has no right to get a pod.
	namespace, name, _ := strings.Cut(n.OwnPod, "/")
	query := url.Values{"fieldSelector": {"metadata.namespace=" + namespace + ",metadata.name=" + name}}
	var list podList
	if err := retry(ctx, func() error { return api.call(ctx, http.MethodGet, "/api/v1/pods?"+query.Encode(), nil, &list) }); err != nil {
		return 0, false, err
	}
	if len(list.Items) == 0 {
		return 0, list.Kind == "PodList", nil // deleted by force
	}
	own := list.Items[0].Metadata
	return seconds(own.DeletionGraceSeconds), !own.DeletionTimestamp.IsZero(), nil
}
