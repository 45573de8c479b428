//go:build kube

package kube

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
)

// The audit log is the API server's own account of what the agent did, and when.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Request
    userGroups: ["system:serviceaccounts:spot-agent"]
`

type audited struct {
	Verb   string
	Stage  string
	At     time.Time `json:"stageTimestamp"`
	Object struct {
		Resource, Subresource, Namespace, Name string
	} `json:"objectRef"`
	User struct {
		Extra struct {
			Node []string `json:"authentication.kubernetes.io/node-name"`
		}
	}
	Status  struct{ Code int } `json:"responseStatus"`
	Request struct {
		GracePeriodSeconds int
		DeleteOptions      struct{ GracePeriodSeconds int }
	} `json:"requestObject"`
}

func (a audited) accepted() bool { return a.Status.Code/100 == 2 }
func (a audited) evicts() bool   { return a.Object.Subresource == "eviction" }
func (a audited) deletes() bool  { return a.Verb == "delete" }
func (a audited) marks() bool {
	return a.Verb == "patch" && a.Object.Resource == "nodes" && a.accepted()
}

func (a audited) grace() int {
	return max(a.Request.GracePeriodSeconds, a.Request.DeleteOptions.GracePeriodSeconds)
}

// requests returns those made with a token of the node's agent pods, in order.
func (n *testNode) requests(keep func(audited) bool) (kept []audited) {
	n.t.Helper()
	log, err := os.ReadFile(cluster.Path("audit.log"))
	harness.Must(n.t, err)
	for line := range bytes.Lines(log) {
		var entry audited
		// The last line may be half written.
		if !bytes.Contains(line, []byte(n.name)) || json.Unmarshal(line, &entry) != nil {
			continue
		}
		if slices.Contains(entry.User.Extra.Node, n.name) && keep(entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}

func anyRequest(audited) bool { return true }

// stopOf returns the first accepted eviction or deletion of a pod.
func (n *testNode) stopOf(t *testing.T, pod string) audited {
	t.Helper()
	stops := n.requests(func(a audited) bool { return a.Object.Name == pod && (a.evicts() || a.deletes()) && a.accepted() })
	if len(stops) == 0 {
		t.Fatalf("pod %s was neither evicted nor deleted", pod)
	}
	return stops[0]
}
