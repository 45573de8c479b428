//go:build kube

package kube

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

func TestJobIgnoresAPodThatWasDeletedDespiteItsBudget(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	jobs := "/apis/batch/v1/namespaces/" + n.name + "/jobs"
	create(t, jobs, `{metadata: {name: train}, spec: {backoffLimit: 0, template: {%s},
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}}}`,
		podSpec{spec: "restartPolicy: Never, " + grace(600)}.yaml("train", "nodeSelector: {pool: "+n.name+"}"))
	n.awaitRunning("train", n.name, 1)
	n.budget("train", "train", 1, 1)
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()

	text := agent.wantResult(event.OK)
	harness.WantText(t, text, "deleted despite a disruption budget")
	// The controller lets go of the pod once it has counted it, or chosen not to.
	eventually(t, "the Job's verdict", func() bool { return len(n.apps()) == 0 })
	status := get[batchv1.Job](t, jobs+"/train").Status
	if status.Failed+int32(len(status.UncountedTerminatedPods.Failed)) > 0 || strings.Contains(text, "no DisruptionTarget") {
		t.Errorf("the pod counts against backoffLimit: %+v; %s", status, text)
	}
}

func TestTokenSetsOnlyTheConditionAndOnlyOnItsOwnNode(t *testing.T) {
	t.Parallel()
	v, other := newSpotNode(t).boot(""), newSpotNode(t)
	v.run("web", podSpec{})
	other.run("web", podSpec{})
	const condition = `{"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}`
	for _, c := range []struct{ node, patch, want string }{
		{other.name, condition, "only its own node"},
		{v.name, `{"status": {"podIP": "127.0.0.9"}}`, "only the DisruptionTarget condition"},
		{v.name, `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`, "only the DisruptionTarget condition"},
		{v.name, `{"status": {"conditions": null}}`, "only the DisruptionTarget condition"},
		{v.name, `{"metadata": {"labels": {"app": "db"}}}`, "only the DisruptionTarget condition"},
		{v.name, condition, "200 OK"},
	} {
		harness.WantText(t, v.patchAsAgent(fmt.Sprintf("/api/v1/namespaces/%s/pods/web/status", c.node), c.patch), c.want)
	}
}

// Nothing keeps such a pod away: it would tolerate a cordon too.
func TestPodThatToleratesEveryTaintIsNamedAndNotChased(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	create(t, "/apis/apps/v1/namespaces/"+n.name+"/deployments", `{metadata: {name: probe}, spec: {selector: {matchLabels: {app: probe}},
  template: {metadata: {labels: {app: probe}}, spec: {nodeSelector: {pool: %s}, tolerations: [{operator: Exists}], containers: [{name: c, image: none}]}}}}`, n.name)
	n.awaitRunning("probe", n.name, 1)
	n.run("slow", podSpec{annotations: stopsIn + ": never"}) // keeps the drain going
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()

	eventually(t, "a replacement's eviction", func() bool { return len(n.requests(audited.evicts)) >= 3 })
	eventually(t, "a replacement that is left alone", func() bool {
		return slices.ContainsFunc(get[corev1.PodList](t, n.podsPath()+"?fieldSelector=spec.nodeName="+n.name).Items, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp == nil && time.Since(pod.CreationTimestamp.Time) > 3*time.Second
		})
	})
	harness.Must(t, removePod(new(get[corev1.Pod](t, n.podsPath()+"/slow"))))
	harness.WantText(t, agent.wantResult(event.Failed), "its controller keeps putting pods on the tainted node): "+n.name+"/probe-")
}

// patchAsAgent returns the reply to a strategic merge patch that has the agent's token.
func (v *vm) patchAsAgent(path, body string) string {
	v.t.Helper()
	token, err := os.ReadFile(v.file("secrets/token"))
	harness.Must(v.t, err)
	r, err := http.NewRequestWithContext(v.t.Context(), http.MethodPatch, "https://"+cluster.Address+path, strings.NewReader(body))
	harness.Must(v.t, err)
	r.Header.Set("Authorization", "Bearer "+string(token))
	r.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	response, err := cluster.Admin.Do(r)
	harness.Must(v.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(v.t, err)
	return response.Status + " " + string(text)
}
