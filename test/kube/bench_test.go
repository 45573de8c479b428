//go:build kube && bench

package kube

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	fullNode    = 110
	agentTrials = 5
)

// TestDrainSpeed compares the agent with kubectl. Both sides use the
// same server, pods and credentials, and are timed by the server's audit log.
func TestDrainSpeed(t *testing.T) {
	var marks, evictions []time.Duration
	for range agentTrials {
		v := newFullNode(t)
		agent := v.startOnce()
		settle()
		marked, evicted := v.timeDrain(v.metadata.Preempt)
		v.empty()
		agent.wantResult(event.OK)
		marks, evictions = append(marks, marked), append(evictions, evicted)
	}

	// kubectl also reads each pod, to see it go. Its pace is set by its own
	// rate limit, so one trial is enough.
	v := newFullNode(t)
	kubectl(t, "create", "clusterrole", "drain", "--verb=get", "--resource=pods,daemonsets.apps")
	kubectl(t, "create", "clusterrolebinding", "drain", "--clusterrole=drain", "--serviceaccount=spot-agent:spot-agent")
	defer kubectl(t, "delete", "clusterrolebinding", "drain")
	drain := cluster.Command("kubectl", "--kubeconfig="+v.file("kubeconfig"), "drain", v.name, "--ignore-daemonsets", "--force", "--grace-period=24")
	settle()
	kubectlMarked, kubectlEvicted := v.timeDrain(func() { v.launch(drain) })

	slices.Sort(marks)
	slices.Sort(evictions)
	marked, evicted := marks[agentTrials/2], evictions[agentTrials/2]
	speedup := kubectlEvicted.Seconds() / evicted.Seconds()
	ms := func(d time.Duration) string { return fmt.Sprintf("%d ms", d.Milliseconds()) }
	fmt.Printf("\nEmptying a node of %d pods, from the notice (kubectl: from its start)\n", fullNode)
	const row = "  %-28s %10s %24s\n"
	fmt.Printf(row, "", "node marked", "last eviction accepted")
	fmt.Printf(row, fmt.Sprintf("spot-agent, median of %d", agentTrials), ms(marked), ms(evicted))
	fmt.Printf(row, "spot-agent, slowest", ms(slices.Max(marks)), ms(slices.Max(evictions)))
	fmt.Printf(row, "kubectl drain", ms(kubectlMarked), ms(kubectlEvicted))
	target.AtMost(t, "notice to the node's mark, median", marked.Seconds()*1000, 100, "ms")
	target.AtLeast(t, "evictions, speed over kubectl drain's", speedup, 5, "x")
}

// settle lets the control plane finish with the set-up.
func settle() { time.Sleep(time.Second) }

// newFullNode's pods stay until the test removes them, as real ones take seconds to stop.
func newFullNode(t *testing.T) *vm {
	n := newSpotNode(t)
	for i := range fullNode {
		create(t, n.podsPath(), `{metadata: {name: web-%d, labels: {app: web}, annotations: {%s: never}},
  spec: {nodeName: %s, containers: [{name: c, image: none}]}}`, i, stopsIn, n.name)
	}
	n.awaitRunning("web", n.name, fullNode)
	return n.boot("")
}

func (v *vm) empty() {
	for _, pod := range get[corev1.PodList](v.t, v.podsPath()).Items {
		harness.Must(v.t, removePod(&pod))
	}
}

func (v *vm) timeDrain(begin func()) (marked, lastEviction time.Duration) {
	start := time.Now()
	begin()
	var accepted []audited
	eventually(v.t, "every eviction", func() bool {
		time.Sleep(time.Second) // Reading the log often would slow the server.
		accepted = v.requests(func(a audited) bool { return a.evicts() && a.accepted() })
		return len(accepted) >= fullNode
	})
	last := slices.MaxFunc(accepted, func(a, b audited) int { return a.At.Compare(b.At) })
	return v.requests(audited.marks)[0].At.Sub(start), last.At.Sub(start)
}
