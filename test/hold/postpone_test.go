package hold

import (
	"slices"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/testutil/fakebus"
	"spot-agent/test/internal/harness"
)

const shutdownGoesOn = "reboot.target replace-irreversibly"

func TestABypassWaitsOutsideTheQueueAndGoesOnToItsOwnGoal(t *testing.T) {
	m, bus := newMachine(t, gated)
	protect(m)
	bus.Bypass()
	triggerFrom(t, m, manager.Guard, func(r *event.Report) {
		if history := bus.History(); !r.Ended && (!slices.Contains(history, "clear") || slices.Contains(history, shutdownGoesOn)) {
			t.Errorf("while the handler runs: %q", history)
		}
		m.Write("go", "")
	})
	if history := bus.History(); !slices.Contains(history, shutdownGoesOn) {
		t.Errorf("when the guard returns: %q", history)
	}
}

func TestTheNextAgentFinishesAPostponedShutdown(t *testing.T) {
	m, bus := newMachine(t, gated)
	daemon := protect(m)
	bus.Bypass()
	_ = callTrigger(t, m, manager.Guard, func(*event.Report) { daemon.Stop(syscall.SIGKILL) })
	m.Write("go", "")
	m.Daemon()
	awaitHistory(bus, shutdownGoesOn)
}

func TestAStopOutlivesTheClearedQueue(t *testing.T) {
	m, bus := newMachine(t, "budget: 200s\nhandlers: [{name: db, stop: {unit: db}}]")
	bus.SetUnit("db.service", fakebus.Unit{State: "active", ConsistsOf: []string{"shard.service"}, Before: []string{"shard.service"}})
	bus.SetUnit("shard.service", fakebus.Unit{State: "active", Slow: true})
	protect(m)
	bus.Bypass()
	m.Metadata.Preempt()
	awaitHistory(bus, "stop shard.service")
	var report *event.Report
	triggerFrom(t, m, manager.Guard, func(r *event.Report) {
		report = r
		bus.SetUnit("shard.service", fakebus.Unit{State: "inactive"})
	})
	harness.WantResults(t, report, "db=ok")
}
