package cli

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

// gatedSave pauses a workload, and saves once the file go is there.
func gatedSave(t *testing.T, name, keys string) *harness.Machine {
	m := harness.NewMachineWithQuickDisk(t, "")
	m.Write("save.sh", `echo begin-$SPOT_REASON >>log; touch paused; until test -e go || ! test -e save.sh; do sleep 0.01; done; echo end-$SPOT_REASON >>log`)
	configureSave(m, name, keys)
	return m
}

func configureSave(m *harness.Machine, name, keys string) {
	m.Configure(`listen: 127.0.0.1:0
budget: 10m
maintenance_lead: 1h
handlers: [{name: ` + name + `, type: checkpoint, dir: $DIR, command: sh save.sh, resume: 'rm -f paused; echo resume >>log', ` + keys + `}]`)
}

func logOf(m *harness.Machine) string { return strings.Join(strings.Fields(m.Read("log")), " ") }

func awaitLogFile(t *testing.T, m *harness.Machine, start string) {
	t.Helper()
	harness.Eventually(t, "the steps "+start, func() bool { return len(logOf(m)) >= len(start) })
	if got := logOf(m); !strings.HasPrefix(got, start) {
		t.Fatalf("the steps were %q, want %q first", got, start)
	}
}

func TestAPeriodicRunResumesAfterItselfAndIsNoEvent(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms, timeout: 1s")
	m.Daemon()
	awaitLogFile(t, m, "begin-periodic resume") // it timed out
	m.Write("go", "")
	harness.Eventually(t, "two whole runs", func() bool {
		if status := m.Status(); m.Ready() != http.StatusOK || status.LastEvent != nil || status.Phase != "armed" {
			t.Fatalf("a periodic run shows as an event: %+v", status)
		}
		return strings.Contains(logOf(m), "end-periodic resume begin-periodic end-periodic resume")
	})
	harness.WantText(t, m.Run(0, "report").Stderr.String(), "No event")
}

func TestAStopLetsAPeriodicSaveEnd(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms")
	systemd, err := net.ListenPacket("unixgram", m.Path("notify"))
	harness.Must(t, err)
	defer systemd.Close()
	m.Env = append(m.Env, "NOTIFY_SOCKET="+m.Path("notify"))
	daemon := m.Daemon()
	m.AwaitFile("paused")
	daemon.Signal(syscall.SIGTERM)
	harness.Must(t, systemd.SetReadDeadline(time.Now().Add(harness.Patience)))
	for message := make([]byte, 1<<10); !strings.HasPrefix(string(message), "EXTEND_TIMEOUT_USEC="); {
		_, _, err := systemd.ReadFrom(message)
		harness.Must(t, err)
	}
	m.Write("go", "")
	if daemon.Wait(); logOf(m) != "begin-periodic end-periodic resume" {
		t.Errorf("the steps were %q", logOf(m))
	}
}

func TestANoticeWhileTheAgentWaitsToStopRunsThePlanAfterTheSave(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms")
	daemon := m.Daemon()
	m.AwaitFile("paused")
	daemon.Signal(syscall.SIGTERM)
	daemon.AwaitLog("a periodic checkpoint finishes first")
	m.Metadata.Preempt()
	daemon.AwaitLog("handler started")
	m.Write("go", "")
	if daemon.Wait(); logOf(m) != "begin-periodic end-periodic begin-preemption end-preemption" {
		t.Errorf("the steps were %q", logOf(m))
	}
	m.Reboot()
	configureSave(m, "job", "every: 1h")
	m.Daemon()
	awaitSettled(t, m)
	awaitLogFile(t, m, "begin-periodic end-periodic begin-preemption end-preemption resume")
}

func TestAReloadLetsAPeriodicSaveEndUnderItsOldName(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms")
	daemon := m.Daemon()
	m.AwaitFile("paused")
	configureSave(m, "renamed", "every: 20ms")
	daemon.Signal(syscall.SIGHUP)
	daemon.AwaitLog("reloaded")
	m.Write("go", "")
	awaitLogFile(t, m, "begin-periodic end-periodic resume begin-periodic end-periodic resume")
}

func TestARehearsalWaitsForAPeriodicSave(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms")
	daemon := m.Daemon()
	m.AwaitFile("paused")
	rehearsal := m.Start("rehearse", "--yes", "--json")
	daemon.AwaitLog("the rehearsal waits")
	m.Write("go", "")
	harness.WantResults(t, rehearsal.Report(), "job=ok")
	awaitLogFile(t, m, "begin-periodic end-periodic resume begin-preemption end-preemption resume")
}

func TestAnEventOwesTheResumeOfThePeriodicRunThatItTookOverFrom(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms, when: maintenance")
	daemon := m.Daemon()
	m.AwaitFile("paused")
	m.Metadata.Preempt()
	daemon.AwaitLog("all handlers have ended")
	m.Write("go", "")
	awaitRecord(t, m, `"result":"ok"`, 1)
	if logOf(m) != "begin-periodic end-periodic" {
		t.Errorf("the steps in the event were %q", logOf(m))
	}
	m.Metadata.Spare()
	if report := awaitSettled(t, m); report.Handlers[0].Resume == nil {
		t.Errorf("the event does not show the resume: %+v", report)
	}
	awaitLogFile(t, m, "begin-periodic end-periodic resume")
}

func TestAPeriodicRunIsResumedAfterACrash(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms")
	daemon := m.Daemon()
	m.AwaitFile("paused")
	awaitRecord(t, m, `"key":"leader"`, 1)
	cutPower(m, daemon)
	m.Configure("handlers: []")
	m.Daemon().AwaitLog("had not been resumed")
	m.Write("go", "") // the command has outlived the agent
	awaitLogFile(t, m, "begin-periodic end-periodic resume")
}

func TestAnEventThatOpenedBeforeAPeriodicRunIsResumedAsAnEvent(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "")
	m.Configure(`budget: 10m
handlers: [{name: job, type: checkpoint, dir: $DIR, command: sh save.sh, resume: 'echo $SPOT_REASON >>resumed'}]`)
	m.Metadata.Set(gce.MachineType, "projects/1/machineTypes/g2-standard-4")
	daemon := m.Daemon()
	harness.Eventually(t, "a poll of the maintenance key", func() bool {
		_, waiting := m.Metadata.Requests(gce.Maintenance)
		return waiting > 0
	})
	m.Metadata.Terminate()
	harness.Eventually(t, "the warning", func() bool { return m.Status().Phase == "pending" })
	// Only now is there a timer, so that its run begins after the event has opened.
	m.Write("config.yaml", strings.Replace(m.Read("config.yaml"), "dir: ", "every: 20ms, dir: ", 1))
	daemon.Signal(syscall.SIGHUP)
	m.AwaitFile("paused")
	m.Metadata.Preempt()
	daemon.AwaitLog("handler started")
	m.Write("go", "")
	daemon.AwaitLog("all handlers have ended")
	m.Metadata.Spare()
	m.AwaitText("resumed")
	if got := strings.Fields(m.Read("resumed"))[0]; got != "preemption" {
		t.Errorf("the event was resumed with SPOT_REASON=%s", got)
	}
}
