package hold

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/socket"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/testutil/fakebus"
	"spot-agent/test/internal/harness"
)

// eitherWay runs a test with a daemon and without one.
func eitherWay(t *testing.T, config string, test func(*testing.T, *harness.Machine, *fakebus.Bus)) {
	t.Parallel()
	for name, withDaemon := range map[string]bool{"daemon": true, "alone": false} {
		t.Run(name, func(t *testing.T) {
			m, bus := newMachine(t, config)
			if withDaemon {
				protect(m)
			}
			test(t, m, bus)
		})
	}
}

func TestTriggerOnAHealthyVM(t *testing.T) {
	eitherWay(t, gated, func(t *testing.T, m *harness.Machine, bus *fakebus.Bus) {
		m.Write("go", "")
		m.Metadata.ScheduleMaintenance(time.Hour)
		m.Metadata.Terminate()
		harness.WantText(t, m.Run(0, "trigger").Stderr.String(), "not going down")
		wantRuns(t, m)
		m.Metadata.Spare()
		harness.WantResults(t, m.Start("trigger", "--force", "--json").Report(), "slow=ok")
		wantRuns(t, m, "shutdown")
		if len(bus.History()) > 0 {
			t.Errorf("done to units on a healthy VM: %q", bus.History())
		}
	})
}

func TestTriggersShareOneEvent(t *testing.T) {
	for name, c := range map[string]struct {
		begin  func(*harness.Machine, *fakebus.Bus)
		reason string
	}{
		"key":    {func(m *harness.Machine, _ *fakebus.Bus) { m.Metadata.Preempt() }, "preemption"},
		"button": {func(_ *harness.Machine, bus *fakebus.Bus) { bus.Prepare(true) }, "shutdown"},
		"bypass": {func(_ *harness.Machine, bus *fakebus.Bus) { bus.Bypass() }, "shutdown"},
	} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, gated+"  - {name: bad, command: 'false'}", func(t *testing.T, m *harness.Machine, bus *fakebus.Bus) {
				c.begin(m, bus)
				first, second := m.Start("trigger", "--json"), m.Start("trigger", "--json")
				m.AwaitText("ran")
				m.Write("go", "")
				for _, trigger := range []*harness.Process{first, second} {
					harness.WantResults(t, trigger.Report(), "slow=ok bad=failed")
				}
				harness.WantResults(t, m.Start("trigger", "--json").Report(), "slow=ok bad=failed")
				wantRuns(t, m, c.reason)
			})
		})
	}
}

// triggerFrom calls the daemon as a trigger that runs in the unit does.
func triggerFrom(t *testing.T, m *harness.Machine, unit string, receive func(*event.Report)) {
	harness.Must(t, callTrigger(t, m, unit, receive))
}

func callTrigger(t *testing.T, m *harness.Machine, unit string, receive func(*event.Report)) error {
	request := struct {
		Units []string `json:"units"`
	}{[]string{unit}}
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	return socket.Call(ctx, m.RuntimeDir, "/trigger", request, receive)
}

func wantWholeNotice(t *testing.T, report *event.Report) {
	t.Helper()
	if got := report.Deadline.Sub(report.NoticedAt).Round(time.Second); got != 315*time.Second {
		t.Errorf("the handlers had %s, want the notice and the budget, less os_reserve", got)
	}
}

// A shutdown script that is a handler runs at the notice, not at the button.
func TestTriggerAheadOfTheButtonKeepsTheDeadline(t *testing.T) {
	m, _ := newMachine(t, "notice: 120s"+gated)
	protect(m)
	m.Metadata.Preempt()
	m.AwaitText("ran")
	var report *event.Report
	triggerFrom(t, m, manager.ShutdownScripts, func(r *event.Report) {
		report = r
		m.Write("go", "")
	})
	harness.WantResults(t, report, "slow=ok")
	wantWholeNotice(t, report)
}

func TestTriggerFromAHandlerKeepsTheDeadline(t *testing.T) {
	t.Parallel()
	m := harness.NewMachine(t, "notice: 120s\nbudget: 200s\nhandlers: [{name: old, command: "+harness.Binary()+" trigger -c $DIR/config.yaml}]")
	report := m.Preempt()
	harness.WantResults(t, report, "old=ok")
	wantWholeNotice(t, report)
}

// While the guard stops, as in a removal, a handler's stop of any unit waits for it.
func TestGuardWaitsOnlyWhileSystemdIsStopping(t *testing.T) {
	m, bus := newMachine(t, gated)
	protect(m)
	bus.Prepare(true)
	m.AwaitText("ran")
	triggerFrom(t, m, manager.Guard, func(r *event.Report) {
		if r.Ended {
			t.Fatal("a guard that was stopped by hand waited for the handlers")
		}
	})

	bus.Bypass()
	var report *event.Report
	triggerFrom(t, m, manager.Guard, func(r *event.Report) {
		report = r
		m.Write("go", "")
	})
	harness.WantResults(t, report, "slow=ok")
}

func TestTriggerFromAHandlerDoesNotWait(t *testing.T) {
	eitherWay(t, "budget: 200s\nhandlers: [{name: old, command: "+harness.Binary()+" trigger -c $DIR/config.yaml}]", func(t *testing.T, m *harness.Machine, _ *fakebus.Bus) {
		harness.WantResults(t, m.Start("trigger", "--force", "--json").Report(), "old=ok")
	})
}

func TestTriggerTakesOverFromADaemonThatDies(t *testing.T) {
	// This unit stops only after the guard, so the trigger must not wait to kill it.
	m, bus := newMachine(t, "kill_at_deadline: db"+gated)
	bus.SetUnit("db.service", fakebus.Unit{State: "active"})
	daemon := protect(m)
	bus.Bypass()
	trigger := m.Start("trigger", "--if-running", "--json")
	m.AwaitText("ran")
	daemon.Stop(syscall.SIGKILL)
	harness.Eventually(t, "the command's second run", func() bool { return m.Read("ran") == "shutdown\nshutdown" })
	m.Write("go", "")
	harness.WantResults(t, trigger.Report(), "slow=ok")
}

// A slow shutdown script may call trigger when the daemon is on its way out, or gone.
func TestLateTriggerFindsTheResults(t *testing.T) {
	m, bus := newMachine(t, gated+"  - {name: db, stop: {unit: db}, timeout: 2s}")
	bus.SetUnit("db.service", fakebus.Unit{State: "active", Slow: true})
	m.Write("go", "")
	daemon := protect(m)
	bus.Bypass()
	daemon.Signal(syscall.SIGTERM)
	daemon.AwaitLog("the shutdown may go on")
	for range 3 {
		harness.WantResults(t, m.Start("trigger", "--json").Report(), "slow=ok db=timeout")
	}
	bus.SetUnit("db.service", fakebus.Unit{State: "inactive"})
	daemon.Wait()
	harness.WantResults(t, m.Start("trigger", "--json").Report(), "slow=ok db=timeout")
	wantRuns(t, m, "shutdown")
}

// ageEvent moves the journal's event to an hour before the boot.
func ageEvent(t *testing.T, m *harness.Machine) {
	path := filepath.Join(m.RuntimeDir, "event.jsonl")
	journal, err := os.ReadFile(path)
	harness.Must(t, err)
	journal = regexp.MustCompile(`"uptime_ms":[^,}]+`).ReplaceAll(journal, []byte(`"uptime_ms":-3600000`))
	harness.Must(t, os.WriteFile(path, journal, 0o600))
}

// No power cut ends an ordinary reboot, so its script may take any time.
func TestHandlersRunOnceInAShutdownOfAnyLength(t *testing.T) {
	for name, runHandlers := range map[string]func(*harness.Machine, *fakebus.Bus){
		"daemon": func(m *harness.Machine, bus *fakebus.Bus) {
			daemon := protect(m)
			bus.Prepare(true)
			awaitRelease(bus)
			bus.Bypass()
			daemon.Stop(syscall.SIGTERM)
		},
		"alone": func(m *harness.Machine, bus *fakebus.Bus) {
			bus.Bypass()
			m.Run(0, "trigger")
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, bus := newMachine(t, gated)
			m.Write("go", "")
			runHandlers(m, bus)
			ageEvent(t, m)
			for range 2 {
				harness.WantResults(t, m.Start("trigger", "--json").Report(), "slow=ok")
			}
			wantRuns(t, m, "shutdown")

			bus.Bypass() // so the first was cancelled
			m.Run(0, "trigger")
			wantRuns(t, m, "shutdown", "shutdown")
		})
	}
}

// slowListener answers later than a trigger holds up its handlers.
type slowListener struct{ net.Listener }

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	time.Sleep(400 * time.Millisecond)
	return conn, err
}

func slowDownMetadata(t *testing.T, m *harness.Machine) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	go func() { _ = m.Metadata.Serve(slowListener{listener}) }()
	m.Env = append(m.Env, "GCE_METADATA_HOST="+listener.Addr().String())
}

func TestTriggerAloneOutwaitsASlowKeyForHandlersThatDependOnIt(t *testing.T) {
	for name, earlier := range map[string]bool{"first": false, "after one for a shutdown": true} {
		t.Run(name, func(t *testing.T) {
			m, bus := newMachine(t, gated+"  - {name: spot, command: 'true', when: preemption}")
			m.Write("go", "")
			bus.Bypass()
			if earlier {
				m.Run(0, "trigger")
			}
			m.Metadata.Preempt()
			slowDownMetadata(t, m)
			harness.WantResults(t, m.Start("trigger", "--json").Report(), "slow=ok spot=ok")
			if runs := strings.Fields(m.Read("ran")); len(runs) != 1 {
				t.Errorf("the other handler ran for %q", runs)
			}
		})
	}
}

// Joining an event that is long past its deadline would start nothing.
func TestLateTriggerRunsWhatIsStillOwed(t *testing.T) {
	t.Run("preemption in a slow reboot", func(t *testing.T) {
		m, bus := newMachine(t, gated+"  - {name: spot, command: 'true', when: preemption}")
		m.Write("go", "")
		bus.Bypass()
		m.Run(0, "trigger")
		ageEvent(t, m)
		m.Metadata.Preempt()
		slowDownMetadata(t, m)
		harness.WantResults(t, m.Start("trigger", "--json").Report(), "slow=ok spot=ok")
	})
	t.Run("plan that was left unfinished", func(t *testing.T) {
		m, bus := newMachine(t, gated)
		bus.Bypass()
		first := m.Start("trigger")
		m.AwaitText("ran")
		harness.Eventually(t, "the mark", func() bool {
			mark, _ := os.ReadFile(filepath.Join(m.RuntimeDir, "shutdown"))
			return len(mark) > 0
		})
		first.Stop(syscall.SIGKILL)
		ageEvent(t, m)
		m.Write("go", "")
		harness.WantResults(t, m.Start("trigger", "--json").Report(), "slow=ok")
	})
}

func TestTriggerIfRunningLeavesAStoppedAgentStopped(t *testing.T) {
	m, bus := newMachine(t, gated)
	bus.Bypass()
	harness.WantText(t, m.Run(0, "trigger", "--if-running").Stderr.String(), "not running")
	wantRuns(t, m)
}
