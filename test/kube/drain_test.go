//go:build kube

package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

const (
	nodeHandler = "handlers: [{name: node, type: kubernetes}]\n"
	// longNotice leaves a loaded machine time enough.
	longNotice = "notice: 120s\n" + nodeHandler
)

func TestDeploymentsGetReplacementsAndTheNodesOwnPodsStay(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	n.deploy("deployments", "web", 5, podSpec{annotations: stopsIn + ": never"})
	n.deploy("statefulsets", "db", 1, podSpec{})
	n.deploy("daemonsets", "logs", 1, podSpec{})
	n.run("mirror", podSpec{annotations: "kubernetes.io/config.mirror: x"})
	spare := n.addSpare()
	v := n.boot("")
	agent := v.startOnce()

	v.metadata.Preempt()
	// The replacements run while the old pods are still stopping.
	n.awaitRunning("web", spare, 5)
	n.wantMarks(goingDown)
	for _, pod := range get[corev1.PodList](t, n.podsPath()+"?labelSelector=app=web&fieldSelector=spec.nodeName="+n.name).Items {
		if *pod.DeletionGracePeriodSeconds > 24 || *pod.DeletionGracePeriodSeconds < 1 {
			t.Errorf("with 25 s left, pod %s has a grace of %d s", pod.Name, *pod.DeletionGracePeriodSeconds)
		}
		harness.Must(t, removePod(&pod))
	}
	harness.WantText(t, agent.wantResult(event.OK), "6 of 6 pods gone")
	n.awaitRunning("db", spare, 1)
	n.wantPods("logs", "mirror")
	if pod := n.agentPod(); pod.UID != v.pod.UID {
		t.Error("the agent's own pod was replaced")
	}
	if deleted := n.requests(audited.deletes); len(deleted) > 0 {
		t.Errorf("pods were deleted, not evicted: %+v", deleted)
	}
	deadline := agent.report().Deadline.UTC().Format("2006-01-02T15:04")
	harness.WantText(t, kubectl(t, "describe", "node", n.name), "NodeGoingDown", "Evicting pods for preemption", deadline)
}

func TestLongNoticeGivesLongGrace(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	for _, own := range []int{10, 60, 600} {
		n.run(fmt.Sprint("wants-", own), podSpec{spec: grace(own)})
	}
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()
	agent.wantResult(event.OK)
	for pod, want := range map[string][2]int{"wants-10": {10, 10}, "wants-60": {60, 60}, "wants-600": {100, 144}} {
		if got := n.stopOf(t, pod).grace(); got < want[0] || got > want[1] {
			t.Errorf("%s got %d s of grace; want %d to %d", pod, got, want[0], want[1])
		}
	}
}

func TestCriticalPodsGoLast(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	create(t, "/api/v1/namespaces/"+n.name+"/resourcequotas", `{metadata: {name: q}, spec: {hard: {pods: "9"},
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}}}`)
	n.run("web", podSpec{annotations: stopsIn + ": never"})
	n.run("dns", podSpec{spec: "priorityClassName: system-cluster-critical"})
	n.run("net", podSpec{spec: "priorityClassName: system-node-critical"})
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()

	eventually(t, "the ordinary pod's eviction", func() bool { return len(n.requests(audited.evicts)) > 0 })
	time.Sleep(time.Second) // for a wrong eviction to show
	removedAt := time.Now()
	harness.Must(t, removePod(new(get[corev1.Pod](t, n.podsPath()+"/web"))))
	agent.wantResult(event.OK)
	for _, pod := range []string{"dns", "net"} {
		if stop := n.stopOf(t, pod); stop.At.Before(removedAt) || stop.grace() != 30 {
			t.Errorf("%s was evicted %v after the ordinary pod went, with %d s", pod, stop.At.Sub(removedAt), stop.grace())
		}
	}
}

func TestBudgetIsHonouredWhileReplacementsComeUp(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	n.deploy("deployments", "web", 3, podSpec{})
	n.budget("web", "web", 2, 3)
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()

	// With nowhere for a replacement to go, the budget lets one pod leave.
	eventually(t, "refused evictions", func() bool {
		return len(n.requests(func(a audited) bool { return a.Status.Code == http.StatusTooManyRequests })) >= 4 && len(n.apps()) < 3
	})
	n.wantPods("web", "web")
	spare := n.addSpare()
	if text := agent.wantResult(event.OK); text != "3 of 3 pods gone" || len(n.requests(audited.deletes)) > 0 {
		t.Errorf("the budget was overruled: %s", text)
	}
	n.awaitRunning("web", spare, 3)
}

func TestBlockingBudgetsAreOverruledInTime(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	n.run("held", podSpec{spec: grace(138)})
	n.budget("held", "held", 1, 1)
	n.run("twice", podSpec{spec: grace(600)})
	n.budget("first", "twice", 1, 1)
	n.budget("second", "twice", 1, 1)
	v := n.boot(longNotice)
	agent := v.startOnce()
	noticed := time.Now()
	v.metadata.Preempt()

	harness.WantText(t, agent.wantResult(event.OK), fmt.Sprintf("deleted despite a disruption budget: %s/held, %[1]s/twice", n.name))
	n.wantPods()
	// Of 145 s, the pod needs 138 and the agent keeps 2.
	if stop := n.stopOf(t, "held"); !stop.deletes() || stop.At.Sub(noticed) < 4*time.Second || stop.grace() < 120 {
		t.Errorf("the held pod was stopped by %s after %v, with %d s", stop.Verb, stop.At.Sub(noticed), stop.grace())
	}
}

func TestPodBoundAfterTheListIsCaught(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	n.run("first", podSpec{annotations: stopsIn + ": never"})
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()
	eventually(t, "the first eviction", func() bool { return len(n.requests(audited.evicts)) > 0 })
	n.bind("late", podSpec{})
	harness.Must(t, removePod(new(get[corev1.Pod](t, n.podsPath()+"/first"))))
	harness.WantText(t, agent.wantResult(event.OK), "2 of 2 pods gone")
	n.wantPods()
}

func TestPodInATerminatingNamespace(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	n.run("web", podSpec{spec: grace(600)})
	harness.Must(t, request(http.MethodDelete, "/api/v1/namespaces/"+n.name, nil, nil))
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()
	agent.wantResult(event.OK)
	n.wantPods()
}

func TestCheckpointPrecedesTheEviction(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	n.run("train", podSpec{})
	saved := make(chan time.Time, 1)
	trainer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		time.Sleep(500 * time.Millisecond)
		saved <- time.Now()
	}))
	defer trainer.Close()
	v := n.boot(fmt.Sprintf(`
notice: 120s
handlers:
  - {name: save, type: checkpoint, http: {url: %q}}
  - {name: node, type: kubernetes, after: save}
`, trainer.URL))
	agent := v.startOnce()
	v.metadata.Preempt()
	agent.wantResult(event.OK)
	if len(saved) == 0 || n.stopOf(t, "train").At.Before(<-saved) {
		t.Error("the pod was evicted before its checkpoint was done")
	}
}

func TestResultNamesEachPodThatIsNotGone(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	// Together, the names are as long as those of a full node.
	var stuck, names []string
	for i := range 20 {
		stuck = append(stuck, fmt.Sprintf("%s-%02d", strings.Repeat("stuck", 48), i))
		names = append(names, n.name+"/"+stuck[i])
		create(t, n.podsPath(), `{metadata: {name: %s, annotations: {%s: never}}, spec: {nodeName: %s, containers: [{name: c, image: none}]}}`,
			stuck[i], stopsIn, n.name)
	}
	v := n.boot("budget: 13s\n" + nodeHandler)
	agent := v.startOnce()
	v.metadata.Preempt()
	harness.WantText(t, agent.wantResult(event.Timeout), append(names, "not gone (still stopping)", "0 of 20 pods gone")...)
	if agent.exitCode != 1 || len(n.apps()) != len(stuck) {
		t.Errorf("exit status %d, with %d pods left", agent.exitCode, len(n.apps()))
	}
}
