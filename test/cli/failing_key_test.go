package cli

import (
	"testing"

	"spot-agent/internal/daemon/control"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestAKeyThatKeepsFailingDoesNotLookHealthy(t *testing.T) {
	m := newMachine(t, goodPlan)
	m.Metadata.Set(gce.Maintenance, "SOMETHING_NEW")
	m.Daemon()
	awaitStatus(t, m, "the failure", func(s control.Status) bool { return len(s.FailingKeys) == 1 })
	harness.WantText(t, m.Run(0, "status").Stdout.String(), "CANNOT READ "+gce.Maintenance+" since", "SOMETHING_NEW")
	harness.WantText(t, m.Metrics(), "spot_agent_failing_keys 1\n", `spot_agent_key_failing_since_time_seconds{key="`+gce.Maintenance+`"}`)
	wantFindings(t, m, 1, "fail keys")

	m.Metadata.Set(gce.Maintenance, "NONE")
	awaitStatus(t, m, "the recovery", func(s control.Status) bool { return len(s.FailingKeys) == 0 })
	harness.WantText(t, m.Metrics(), "spot_agent_failing_keys 0\n")
	wantFindings(t, m, 0, "ok watching")
}
