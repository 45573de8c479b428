//go:build kube

package kube

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

// preempt takes the VM through a whole preemption.
func (v *vm) preempt() {
	v.t.Helper()
	agent := v.startOnce()
	v.metadata.Preempt()
	agent.wantResult(event.OK)
}

func TestNodeComesBack(t *testing.T) {
	for _, keepDisk := range []bool{true, false} {
		t.Run(fmt.Sprint("same disk ", keepDisk), func(t *testing.T) {
			t.Parallel()
			n := newSpotNode(t)
			n.deploy("deployments", "web", 1, podSpec{})
			v := n.boot(longNotice)
			v.preempt()
			n.wantMarks(goingDown)

			// The shutdown ends the agent's pod too, so its successor must get past the marks.
			harness.Must(t, removePod(&v.pod))
			v.reboot(keepDisk)
			v.adoptPod()
			v.start()
			n.awaitMarks(inService)
			n.awaitRunning("web", n.name, 1)
		})
	}
}

func TestAdminsMarksStay(t *testing.T) {
	const admins = "cordon " + inService + " repair:NoSchedule excluded=yes"
	for _, when := range []string{"before", "after"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			n := newSpotNode(t)
			setMarks := func() {
				kubectl(t, "cordon", n.name)
				kubectl(t, "taint", "node", n.name, "repair:NoSchedule")
				kubectl(t, "label", "--overwrite", "node", n.name, loadBalancerLabel+"=yes")
			}
			v := n.boot(longNotice)
			if when == "before" {
				setMarks()
			}
			v.preempt()
			if when == "after" {
				setMarks()
			}
			v.reboot(false)
			v.start().awaitLog("the node stays cordoned")
			if got := strings.Fields(n.marks()); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(strings.FieldsSeq(admins))) {
				t.Errorf("the node has %q; want %q", got, admins)
			}
		})
	}
}

// Version 1 of the marks came with a cordon.
func TestCordonOfTheFirstReleaseIsLifted(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	record, err := os.ReadFile("../../internal/kube/testdata/marks-v1.json")
	harness.Must(t, err)
	patch(t, n.path()+"?fieldManager=spot-agent", fmt.Sprintf(`
metadata: {annotations: {spot-agent/marks: %q}, labels: {%s: "true"}}
spec: {unschedulable: true, taints: [%s, {key: %s, value: preemption, effect: NoSchedule}]}`, record, loadBalancerLabel, spotTaint, agentTaint))
	n.wantMarks("cordon " + goingDown)
	n.boot("").start()
	n.awaitMarks(inService + " excluded=false")
}

func TestSparedNodeIsPutBack(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot(longNotice)
	v.start()
	v.metadata.Preempt()
	v.awaitMarks(goingDown)
	v.metadata.Spare()
	v.awaitMarks(inService)
}

func TestRestartDuringAnEventCarriesOn(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot(longNotice)
	halfDone(v).kill()
	before := len(v.requests(anyRequest))
	agent := v.launch(v.container("run", "--once", "--json"))
	eventually(t, "the drain to run again", func() bool {
		return slices.ContainsFunc(v.requests(anyRequest)[before:], func(a audited) bool { return a.Verb == "watch" && a.Stage == "ResponseStarted" })
	})
	v.wantMarks(goingDown)
	wantFinish(v, agent)
	v.wantMarks(goingDown)
}

func TestPodsLeftFailedByAShutdown(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	fail := func(name, reason string) {
		patch(t, n.podsPath()+"/"+name+"/status", fmt.Sprintf("{status: {phase: Failed, reason: %q}}", reason))
	}
	for name, reason := range map[string]string{"stopped": "Terminated", "refused": "NodeShutdown", "crashed": "", "too-big": "Evicted"} {
		n.run(name, podSpec{})
		fail(name, reason)
	}
	spare := n.addSpare()
	create(t, n.podsPath(), "{%s}", podSpec{}.yaml("elsewhere", "nodeName: "+spare))
	n.awaitRunning("elsewhere", spare, 1)
	fail("elsewhere", "Terminated")

	v := n.boot("")
	v.preempt()
	v.reboot(false)
	agent := v.start()
	n.awaitMarks(inService)
	agent.kill()
	n.wantPods("crashed", "refused", "stopped", "too-big")

	v.project(map[string]string{"config.yaml": "handlers: [{name: node, type: kubernetes, delete_failed_pods: true}]"})
	v.reboot(false)
	v.start()
	eventually(t, "the clean-up", func() bool { return len(n.apps()) <= 2 })
	n.wantPods("crashed", "too-big")
	get[struct{}](t, n.podsPath()+"/elsewhere")
}
