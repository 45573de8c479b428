//go:build kube

package kube

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

// The kubelet's own shutdown stops the agent as soon as the ordinary pods have
// ended, and kills it 15 s later.
func TestSIGTERMFitsTheDrainIntoTheKubeletsGrace(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot(longNotice)
	agent := halfDoneBy(v, func() *process { return v.start("--json") })
	agent.signal(syscall.SIGTERM)
	eventually(t, "the pod's grace to be shortened", func() bool {
		return *get[corev1.Pod](t, v.podsPath()+"/web").DeletionGracePeriodSeconds < 30
	})
	wantFinish(v, agent)
	if stop := v.stopOf(t, "dns"); stop.grace() > 12 {
		t.Errorf("the critical pod got %d s", stop.grace())
	}
	v.wantMarks(goingDown)
}

// warned starts an agent on a node with one pod, whose maintenance is an hour off.
func warned(t *testing.T) (*vm, *process) {
	v := newSpotNode(t).boot("")
	v.run("web", podSpec{})
	agent := v.start("--json")
	v.metadata.ScheduleMaintenance(time.Hour)
	v.metadata.Terminate()
	agent.awaitLog("maintenance")
	return v, agent
}

func TestShutdownBeforeMaintenanceIsDueEmptiesTheNode(t *testing.T) {
	t.Parallel()
	v, agent := warned(t)
	agent.signal(syscall.SIGTERM)
	harness.WantText(t, agent.wantResult(event.OK), "1 of 1 pods gone")
	v.wantPods()
}

func TestRolloutBeforeMaintenanceIsDueLeavesItToTheNextPod(t *testing.T) {
	t.Parallel()
	v, agent := warned(t)
	// A real pod is stopping for as long as its container runs.
	patch(t, podPath(&v.pod), "{metadata: {annotations: {"+stopsIn+": never}}}")
	harness.Must(t, request(http.MethodDelete, podPath(&v.pod), nil, nil))
	agent.signal(syscall.SIGTERM)
	agent.wait()
	harness.WantText(t, agent.output(), "this pod is being replaced")
	v.wantMarks(inService)
	v.wantPods("web")

	harness.Must(t, removePod(&v.pod))
	v.adoptPod()
	agent = v.startOnce()
	v.metadata.ScheduleMaintenance(2 * time.Minute)
	harness.WantText(t, agent.wantResult(event.OK), "1 of 1 pods gone")
}
