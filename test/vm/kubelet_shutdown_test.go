//go:build vm && kube

package vm

import (
	"math"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/test/internal/harness"
)

// TestKubelet preempts a node with a real kubelet and containerd, with and without
// the agent. The cases share the node, since the boot that ends one begins the next.
func TestKubelet(t *testing.T) {
	n := newKubeNode(t)
	for _, c := range []struct {
		name string
		run  func(*testing.T, *kubeNode)
	}{
		{"Alone", kubeletAlone},
		{"DaemonSetWithALongNotice", daemonSetWithALongNotice},
		{"DaemonSetBeforeTheButton", daemonSetBeforeTheButton},
		{"DaemonSetAfterTheButton", daemonSetAfterTheButton},
		{"ServiceOutlastsTheKubelet", serviceOutlastsTheKubelet},
		{"ServiceLeavesTheKubeletItsTime", serviceLeavesTheKubeletItsTime},
	} {
		ended := true
		t.Run(c.name, func(t *testing.T) {
			n.t, ended = t, false
			c.run(t, n)
			ended = true
		})
		if n.t = t; !ended {
			pods, _ := n.cluster.Kubectl("get", "pods,nodes", "--all-namespaces")
			journal, _ := n.Try("journalctl -b -n 40 -u kubelet -u spot-agent")
			t.Fatalf("a case has left the node in an unknown state:\n%s\n%s", pods, journal)
		}
	}
}

const (
	// These are in seconds: the kubelet's share for ordinary pods, what the
	// agent can give them with no notice, and what they ask for.
	kubeletGrace, agentGrace, ownGrace = 15, 23, 30

	notReady  = "node.kubernetes.io/not-ready"
	goingDown = "excluded " + notReady + " spot-agent/going-down"
)

func kubeletAlone(t *testing.T, n *kubeNode) {
	end := n.preempt(n.Button)
	end.wantGrace(t, kubeletGrace)
	wantStory(t, end.inAPI, "slow ended", "slow replaced")
	want(t, "the pods that are left Failed", n.appsIn(corev1.PodFailed), "naive slow stuck train")
	want(t, "the node's marks", n.marks(), notReady)
	n.bringBack()
}

// The pods are gone long before the button, so the case ends with the VM being spared.
func daemonSetWithALongNotice(t *testing.T, n *kubeNode) {
	n.applyManifests("notice: 120s\nconsole: /dev/null\nhandlers: [{name: node, type: kubernetes}]")
	harness.WantText(t, n.inAgentPod("doctor"), "has every permission", "can be tainted")
	n.startWorkloads()
	inAPI := n.followPods()
	simulate(n.Guest, "preempt")
	n.awaitAgentLog("4 of 4 pods gone")
	end := ending{notes: podNotes(n.Run("cat " + podsLog))}
	simulate(n.Guest, "spare")
	n.wantInService()
	end.inAPI = inAPI()
	end.wantGrace(t, ownGrace)
	wantStory(t, end.inAPI, "slow replaced", "slow ended")
	n.applyManifests("")
	n.awaitAgentLog("reloaded")
}

// A kubelet keeps to the grace period that it heard of first.
func daemonSetBeforeTheButton(t *testing.T, n *kubeNode) {
	n.applyManifests("")
	end := n.preempt(n.noticeThenButton)
	end.wantGrace(t, agentGrace)
	wantStory(t, end.notes.story(), "proxy asked", "slow saved")
	n.wantEmptied(end)
	n.bringBack()
	harness.WantText(t, n.kubectl("logs", "--namespace=spot-agent", "daemonset/spot-agent"), "the node is back in service")
}

func daemonSetAfterTheButton(t *testing.T, n *kubeNode) {
	n.applyManifests("")
	end := n.preempt(func() {
		n.Button()
		n.awaitAsked()
		simulate(n.Guest, "preempt")
	})
	end.wantGrace(t, kubeletGrace)
	n.wantEmptied(end)
	n.bringBack()
	harness.WantText(t, n.inAgentPod("report"), "pods gone", "1 ok")
}

// What each writes to the journal when it lets go of its lock.
const (
	kubeletLetsGo = "Shutdown manager completed processing shutdown event"
	agentLetsGo   = "the shutdown may go on"
)

func serviceOutlastsTheKubelet(t *testing.T, n *kubeNode) {
	n.installService("handlers: [{name: node, type: kubernetes, node: " + nodeName + ", kubeconfig: /etc/spot-agent/kubeconfig}]")
	end := n.preempt(n.noticeThenButton)
	end.wantGrace(t, agentGrace)
	n.wantEmptied(end)
	n.bringBack()
	want(t, "the locks", n.lastShutdown(), kubeletLetsGo+"\n"+agentLetsGo)
}

// The packaged config only flushes, so the agent is done at once.
func serviceLeavesTheKubeletItsTime(t *testing.T, n *kubeNode) {
	n.installService("")
	n.Run("dpkg --purge spot-agent")
	want(t, "logind's limit for the kubelet, once the agent is removed", n.Run(limit), "t 30000000")

	n.installService("")
	end := n.preempt(func() {
		simulate(n.Guest, "preempt")
		n.Button()
	})
	end.wantGrace(t, kubeletGrace)
	want(t, "the pods that are left Failed", n.appsIn(corev1.PodFailed), "naive slow stuck train")
	n.bringBack()
	want(t, "the locks", n.lastShutdown(), agentLetsGo+"\n"+kubeletLetsGo)
}

// ending is what a preemption did to the pods, as they saw it and as the API server did.
type ending struct {
	notes podNotes
	inAPI string
}

// preempt starts the workloads, calls begin, and returns when the node is off.
func (n *kubeNode) preempt(begin func()) ending {
	n.t.Helper()
	n.startWorkloads()
	inAPI := n.followPods()
	begin()
	disk := n.Off()
	if !disk.Clean {
		n.t.Error("the node did not shut down")
	}
	if record := disk.lastRecord(); record != "" {
		n.t.Log("the agent's latest record ends:\n" + record[max(strings.LastIndex(record, `{"kind":"ended"`), 0):])
	}
	n.awaitReplacement("train")
	end := ending{podNotes(disk.Read(podsLog)), inAPI()}
	wantStory(n.t, end.notes.story(), "train saved", "proxy asked", "proxy saved")
	return end
}

func (n *kubeNode) noticeThenButton() {
	simulate(n.Guest, "preempt")
	n.awaitAsked()
	n.Button()
}

// wantGrace checks that each ordinary pod had one SIGTERM, and then this many seconds.
func (e ending) wantGrace(t *testing.T, seconds float64) {
	t.Helper()
	story, got := e.notes.story(), e.notes.grace("stuck")
	t.Logf("a pod that never exits lived for %.1f s\nin the pods: %q\nin the API: %q", got, story, e.inAPI)
	// The pod shows a sign of life once a second.
	if math.Abs(got-seconds) > 3 {
		t.Errorf("want a grace of %.0f s", seconds)
	}
	wantStory(t, story, "stuck asked", "train saved")
	wantStory(t, story, "slow asked")
	if saved := strings.Contains(story, "slow saved"); saved != (seconds > kubeletGrace) {
		t.Errorf("the pod that needs 18 s has saved: %t", saved)
	}
	wantStory(t, e.inAPI, "train ended", "train replaced")
}

// wantEmptied checks what the agent adds to the kubelet's shutdown, while the node is off.
func (n *kubeNode) wantEmptied(end ending) {
	n.t.Helper()
	wantStory(n.t, end.inAPI, "slow replaced", "slow ended")
	// After the button, the quickest pod can end before its eviction.
	want(n.t, "the pods that are left Failed", strings.TrimPrefix(n.appsIn(corev1.PodFailed), "naive"), "")
	want(n.t, "the node's marks", n.marks(), goingDown)
}

func (n *kubeNode) bringBack() {
	n.t.Helper()
	n.powerOn()
	n.wantInService()
}

// wantInService waits for the replacements, which have no other node to go to.
// Only the Job with no rule for disruptions has none.
func (n *kubeNode) wantInService() {
	n.t.Helper()
	n.awaitRunning("proxy", "slow", "stuck", "train")
	if marks := n.marks(); marks != "" {
		n.t.Errorf("the node still has %s", marks)
	}
	for job, want := range map[string]int{"train": 0, "stuck": 0, "naive": 1} {
		if got := n.failures(job); got != want {
			n.t.Errorf("%d pods of Job %s count against its backoffLimit; want %d", got, job, want)
		}
	}
}

// lastShutdown has what the last boot's journal says of the locks: who let go, and
// any sign that the agent or logind has cut one short.
func (n *kubeNode) lastShutdown() string {
	n.t.Helper()
	return n.Run("journalctl -b -1 -o cat -u kubelet -u spot-agent -u systemd-logind | grep -oE '" +
		strings.Join([]string{kubeletLetsGo, agentLetsGo, "stopping what no unfinished.*", "Delay lock is active.*"}, "|") + "'")
}
