package hold

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/testutil/fakebus"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
)

func TestButtonHoldsUntilTheHandlersEnd(t *testing.T) {
	m, bus := newMachine(t, gated)
	daemon := protect(m)
	bus.Prepare(true)
	m.AwaitText("ran")
	awaitHistory(bus, "stop "+manager.ShutdownScripts)
	daemon.Signal(syscall.SIGTERM)
	daemon.AwaitLog("the handlers finish first")
	if !bus.Held() {
		t.Error("the lock went while a handler ran")
	}
	m.Write("go", "")
	awaitRelease(bus)
	if status := daemon.Wait(); status != 0 {
		t.Errorf("exit status %d", status)
	}
	wantRuns(t, m, "shutdown")
}

func TestKeyKeepsTheLockUntilTheButton(t *testing.T) {
	m, bus := newMachine(t, gated)
	m.Write("go", "")
	daemon := protect(m)
	m.Metadata.Preempt()
	daemon.AwaitLog("all handlers have ended")
	if !m.Status().Lock.Held || !bus.Held() || len(bus.History()) > 0 {
		t.Errorf("before the button: held %t, and done to units: %q", bus.Held(), bus.History())
	}
	bus.Prepare(true)
	awaitRelease(bus)
	wantRuns(t, m, "preemption")
}

func TestCancelledShutdownResumesAndArmsAgain(t *testing.T) {
	m, bus := newMachine(t, gated+"  - {name: db, stop: {unit: db}}")
	bus.SetUnit("db.service", fakebus.Unit{State: "active"})
	m.Write("go", "")
	protect(m)
	bus.Prepare(true)
	awaitRelease(bus)
	awaitHistory(bus, "stop "+manager.ShutdownScripts)
	bus.Prepare(false)
	awaitHistory(bus, "start db.service")
	awaitHistory(bus, "start "+manager.ShutdownScripts)
	bus.Await("a new lock", func() bool { s := m.Status(); return s.Lock.Held && s.Phase == shutdown.Armed })
	bus.Prepare(true)
	awaitRelease(bus)
	wantRuns(t, m, "shutdown", "shutdown")
}

func TestScriptThatIsAHandlerWaitsItsTurn(t *testing.T) {
	m, bus := newMachine(t, gated+`
  - {name: db, after: slow, stop: {unit: db}}
  - {name: script, after: db, stop: {unit: google-shutdown-scripts}}`)
	bus.SetUnit("db.service", fakebus.Unit{State: "active"})
	protect(m)
	bus.Prepare(true)
	m.AwaitText("ran")
	m.Write("go", "")
	awaitRelease(bus)
	if got := bus.History(); !slices.Equal(got, []string{"stop db.service", "stop " + manager.ShutdownScripts}) {
		t.Errorf("done to units: %q", got)
	}
	harness.WantResults(t, m.Status().LastEvent, "slow=ok db=ok script=unconfirmed")
}

func TestOnlyEvidenceConfirmsAShutdownScript(t *testing.T) {
	for until, want := range map[string]string{"": "unconfirmed", ", until: {exit: true}": "unconfirmed", ", until: {command: 'true'}": "ok"} {
		t.Run("", func(t *testing.T) {
			m, bus := newMachine(t, "handlers: {name: script, stop: {unit: google-shutdown-scripts}"+until+"}")
			runner := harness.Start(t, m.Command("sh", "-c", "until [ -e go ]; do sleep 0.05; done"))
			bus.SetUnit(manager.ShutdownScripts, fakebus.Unit{State: "active", MainPID: uint32(runner.PID())})
			protect(m)
			m.Metadata.Preempt()
			awaitHistory(bus, "stop "+manager.ShutdownScripts)
			m.Write("go", "")
			harness.Eventually(t, "the handler's end", func() bool { return m.Status().Phase == shutdown.Ended })
			report := m.Status().LastEvent
			if harness.WantResults(t, report, "script="+want); want != "ok" {
				harness.WantText(t, report.Handlers[0].Error, "even if the script fails", "until")
			}
		})
	}
}

func TestSignalToAUnit(t *testing.T) {
	m, bus := newMachine(t, `
handlers:
  - {name: job, signal: TERM, process: {unit: job}, until: {exit: true}}
  - {name: typo, signal: TERM, process: {unit: jbo}}
  - {name: absent, stop: {unit: jbo}, optional: true}`)
	job := harness.Start(t, m.Command("sleep", "1000"))
	bus.SetUnit("job.service", fakebus.Unit{State: "active", MainPID: uint32(job.PID())})
	harness.WantResults(t, m.Preempt(), "job=ok typo=failed absent=skipped")
	job.Wait()
}

func TestStopIsAnEventOnlyInAShutdown(t *testing.T) {
	m, bus := newMachine(t, gated)
	m.Write("go", "")
	protect(m).Stop(syscall.SIGTERM)
	wantRuns(t, m)
	daemon := protect(m)
	bus.Bypass()
	daemon.Stop(syscall.SIGTERM)
	wantRuns(t, m, "shutdown")
}

func TestKillAtDeadline(t *testing.T) {
	for name, toldToExit := range map[string]bool{"left running": false, "told to exit first": true} {
		t.Run(name, func(t *testing.T) {
			m, bus := newMachine(t, "budget: 2s\nos_reserve: 1s\nkill_at_deadline: [absent, gone, stubborn]")
			bus.SetUnit("stubborn.service", fakebus.Unit{State: "active", Slow: true})
			bus.SetUnit("gone.service", fakebus.Unit{State: "inactive"})
			daemon := protect(m)
			bus.Prepare(true)
			awaitRelease(bus)
			if !toldToExit {
				awaitHistory(bus, "kill stubborn.service")
			}
			daemon.Stop(syscall.SIGTERM)
			if got := kills(bus); !slices.Equal(got, []string{"kill stubborn.service"}) {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestKillAtDeadlineTakesNoPattern(t *testing.T) {
	m, _ := newMachine(t, "kill_at_deadline: ['db*']")
	harness.WantText(t, m.Run(2, "check").Stderr.String(), "config.yaml:1", "is a pattern")
}

func TestTheAgentLeavesOnceThereIsNothingToKill(t *testing.T) {
	m, bus := newMachine(t, "budget: 200s\nkill_at_deadline: db") // longer than the harness waits
	bus.SetUnit("db.service", fakebus.Unit{State: "deactivating"})
	daemon := protect(m)
	bus.Prepare(true)
	awaitRelease(bus)
	daemon.Signal(syscall.SIGTERM)
	bus.SetUnit("db.service", fakebus.Unit{State: "inactive"})
	if status := daemon.Wait(); status != 0 || len(kills(bus)) > 0 {
		t.Errorf("exit status %d, and %q", status, kills(bus))
	}
}

func kills(bus *fakebus.Bus) []string {
	return slices.DeleteFunc(bus.History(), func(done string) bool { return !strings.HasPrefix(done, "kill") })
}

func TestLockInStatusAndMetrics(t *testing.T) {
	m, bus := newMachine(t, "listen: 127.0.0.1:0"+gated)
	daemon := protect(m)
	daemon.AwaitLog("logind's limit is too short")
	daemon.AwaitLog("serving /ready")
	harness.WantText(t, m.Metrics(), "spot_agent_lock_held 1", "spot_agent_lock_limit_seconds 30")
	harness.WantText(t, m.Run(0, "status").Stdout.String(), "held, and good for 30")

	bus.RunLogind(false)
	daemon.AwaitLog("no shutdown lock")
	harness.WantText(t, m.Metrics(), "spot_agent_lock_held 0")
	harness.WantText(t, m.Run(0, "status").Stdout.String(), "not held: logind")
	bus.RunLogind(true)
	bus.Await("the lock", bus.Held)
	wantRuns(t, m)
}

func TestWithoutSystemd(t *testing.T) {
	t.Parallel()
	m := harness.NewMachine(t, gated)
	m.Write("go", "")
	daemon := m.Daemon("--once", "--json")
	harness.WantText(t, m.Run(0, "doctor").Stdout.String(), "WARN  lock")
	m.Metadata.Preempt()
	harness.WantResults(t, daemon.Report(), "slow=ok")
	if n := strings.Count(daemon.Stderr.String(), "no systemd"); n != 1 {
		t.Errorf("said %d times that there is no systemd", n)
	}
}

func TestDoctor(t *testing.T) {
	m, bus := newMachine(t, "kill_at_deadline: db\nhandlers: [{name: db, stop: {unit: db}}]")
	daemon := protect(m)
	bus.Configure(5*time.Second, "ignore")
	harness.WantText(t, m.Run(1, "doctor").Stdout.String(), "OK    lock", "FAIL  limit", "FAIL  power-key", "WARN  guard", "FAIL  unit", "FAIL  stop")

	bus.Configure(25*time.Second, "poweroff")
	bus.SetUnit("db.service", fakebus.Unit{State: "active"})
	bus.SetUnit(manager.Guard, fakebus.Unit{State: "active"})
	harness.WantText(t, m.Run(0, "doctor").Stdout.String(), "OK    limit", "OK    power-key", "OK    guard", "OK    unit", "OK    stop")

	bus.RunLogind(false)
	daemon.AwaitLog("no shutdown lock")
	harness.WantText(t, m.Run(1, "doctor").Stdout.String(), "FAIL  lock", "FAIL  logind")
	if len(bus.History()) > 0 {
		t.Errorf("doctor did this: %q", bus.History())
	}
}
