//go:build kube && bench

package kube

import (
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

// TestIdleInAPod judges the memory of an agent that has spoken to the API server,
// which an agent on a plain VM never does.
func TestIdleInAPod(t *testing.T) {
	v := newSpotNode(t).boot("")
	agent := v.start()
	eventually(t, "the look for old marks", func() bool { return len(v.requests(anyRequest)) > 0 })
	time.Sleep(10 * time.Second)
	process, err := procfs.NewProc(agent.pid)
	harness.Must(t, err)
	status, err := process.NewStatus()
	harness.Must(t, err)
	target.IdleMemory(t, "idle in the DaemonSet's pod", status.VmRSS, status.RssAnon)
}
