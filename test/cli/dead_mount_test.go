package cli

import (
	"testing"

	"spot-agent/internal/testutil/fakebus"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
)

// The budget is far longer than the test waits, so only leaving the mount behind ends the flush.
func TestAFlushHoldsNothingAndLeavesADeadMountBehind(t *testing.T) {
	for name, keys := range map[string]string{"alone": "", "after its ask": ", command: 'true'"} {
		t.Run(name, func(t *testing.T) {
			m, bus := newMachine(t, "budget: 1h\nhandlers: [{name: disks, type: flush, paths: [dead, .]"+keys+"}]"), fakebus.Start(t)
			m.Env = append(m.Env, "DBUS_SYSTEM_BUS_ADDRESS="+bus.Address)
			daemonWithMount(t, m, m.Path("dead"), deadMount)
			bus.Await("the lock", bus.Held)
			bus.Prepare(true)
			bus.Await("the release", func() bool { return !bus.Held() })
			if phase := m.Status().Phase; phase != shutdown.Running {
				t.Errorf("the OS was released only when the agent was %s", phase)
			}
			awaitPhase(t, m, shutdown.Ended)
			report := m.Status().LastEvent
			harness.WantResults(t, report, "disks=failed")
			harness.WantText(t, report.Handlers[0].Error, m.Path("dead")+" does not answer")
		})
	}
}
