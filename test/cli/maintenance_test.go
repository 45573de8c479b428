package cli

import (
	"syscall"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestCheckAndRehearsalShowTheRealWarningOfMaintenance(t *testing.T) {
	t.Parallel()
	for machine, want := range map[string]time.Duration{"c2d-standard-4": 55 * time.Second, "g2-standard-4": 295 * time.Second} {
		m := harness.NewMachine(t, `handlers: [{name: save, command: "true"}]`)
		m.Metadata.Set(gce.MachineType, "projects/1/machineTypes/"+machine)
		harness.WantText(t, m.Run(0, "check", "--reason", "maintenance").Stdout.String(), "GPU: 1 handler in 4m55s", "other VMs: 1 handler in 55s")
		m.Daemon()
		// The watcher asks for this key once it has asked what the VM is.
		harness.Eventually(t, "a poll of the maintenance key", func() bool {
			_, waiting := m.Metadata.Requests(gce.Maintenance)
			return waiting > 0
		})
		report := m.Start("rehearse", "--reason", "maintenance", "--yes", "--json").Report()
		if got := report.Deadline.Sub(report.NoticedAt).Round(time.Second); got != want {
			t.Errorf("%s: a rehearsal of %s, want %s", machine, got, want)
		}
	}
}

func TestSIGTERMInAPodCapsASingleRunToo(t *testing.T) {
	t.Parallel()
	m := newPod(t)
	daemon := m.Daemon("--once", "--json")
	m.Metadata.Preempt()
	m.AwaitFile("began")
	daemon.Signal(syscall.SIGTERM)
	daemon.AwaitLog("the kubelet is stopping this pod")
}
