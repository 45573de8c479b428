package cli

import (
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/record"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

// waitingHandler runs until the file "go" exists.
const waitingHandler = `
notice: 120s
handlers:
  - {name: save, command: "touch $DIR/began; until [ -e $DIR/go ] || [ ! -d $DIR ]; do sleep 0.02; done"}
`

func newPod(t *testing.T, env ...string) *harness.Machine {
	m := harness.NewMachine(t, waitingHandler)
	m.Env = append(append(m.Env, "POD_NAME=spot-agent-x2k", "POD_NAMESPACE=spot-agent"), env...)
	return m
}

func TestSIGTERMInAPodBringsTheDeadlineForward(t *testing.T) {
	t.Parallel()
	for variable, want := range map[string]time.Duration{"": 13 * time.Second, "20s": 18 * time.Second, "soon": 13 * time.Second} {
		m := newPod(t, "KUBELET_CRITICAL_GRACE="+variable)
		daemon := m.Daemon("--json")
		m.Metadata.Preempt()
		m.AwaitFile("began")
		before := time.Now()
		daemon.Signal(syscall.SIGTERM)
		daemon.AwaitLog("the kubelet is stopping this pod")
		after := time.Now()
		harness.Eventually(t, "the new deadline in notice.json", func() bool {
			notice, err := record.ReadNotice(m.RuntimeDir)
			return err == nil && notice.Deadline.Before(after.Add(time.Minute))
		})
		m.Write("go", "")
		report := daemon.Report()
		harness.WantResults(t, report, "save=ok")
		if signalled := report.Deadline.Add(-want); signalled.Before(before.Add(-time.Second/10)) || signalled.After(after.Add(time.Second/10)) || report.Reason != event.Preemption {
			t.Errorf("grace %q: a %s with its deadline %s after SIGTERM, want %s", variable, report.Reason, report.Deadline.Sub(before), want)
		}
	}
}

func TestSIGTERMOnAVMLeavesTheDeadline(t *testing.T) {
	t.Parallel()
	m := harness.NewMachine(t, waitingHandler)
	daemon := m.Daemon()
	m.Metadata.Preempt()
	m.AwaitFile("began")
	daemon.Signal(syscall.SIGTERM)
	daemon.AwaitLog("the handlers finish first")
	if report := m.Status().LastEvent; report.Deadline.Sub(report.NoticedAt).Round(time.Second) != 145*time.Second {
		t.Errorf("the deadline is %s after the notice", report.Deadline.Sub(report.NoticedAt))
	}
}

func TestSIGTERMInAnIdlePodRunsNothing(t *testing.T) {
	t.Parallel()
	m := newPod(t)
	m.Write("go", "")
	daemon := m.Daemon("--json")
	if status := daemon.Stop(syscall.SIGTERM); status != 0 || daemon.Stdout.String() != "" {
		t.Errorf("exit status %d, and results %q", status, &daemon.Stdout)
	}
}

// Here no API server can say that the signal is only a rollout. test/kube has one.
func TestSIGTERMInAPodStartsTheHandlersOfAMaintenance(t *testing.T) {
	t.Parallel()
	m := newPod(t)
	m.Metadata.ScheduleMaintenance(time.Hour)
	m.Metadata.Terminate()
	daemon := m.Daemon("--json")
	harness.Eventually(t, "the warning", func() bool { return m.Status().Phase == shutdown.Pending })
	m.Write("go", "")
	daemon.Signal(syscall.SIGTERM)
	harness.WantResults(t, daemon.Report(), "save=ok")
}

func TestMaintenanceWithAMinutesWarningRunsTheHandlersAtOnce(t *testing.T) {
	t.Parallel()
	m := newPod(t)
	m.Write("go", "")
	m.Metadata.Set(gce.MachineType, "projects/1/machineTypes/c2d-standard-4")
	daemon := m.Daemon("--once", "--json")
	m.Metadata.Terminate()
	report := daemon.Report()
	harness.WantResults(t, report, "save=ok")
	if window := report.Deadline.Sub(report.NoticedAt).Round(time.Second); report.Reason != event.Maintenance || window != 55*time.Second {
		t.Errorf("a %s of %s", report.Reason, window)
	}
}

func TestSIGTERMInAPodSavesAgainAJobThatWorkedOn(t *testing.T) {
	t.Parallel()
	m := newPod(t)
	m.Configure(`handlers: [{name: save, type: checkpoint, command: "echo saved >>$DIR/saves"}]`)
	daemon := m.Daemon()
	m.Metadata.Terminate()
	daemon.AwaitLog("all handlers have ended")
	time.Sleep(2 * time.Second) // the job's work
	daemon.Stop(syscall.SIGTERM)
	if got := m.Read("saves"); got != "saved\nsaved" {
		t.Errorf("saves: %q", got)
	}
}

func TestRestartKeepsTheTimesOfAMaintenance(t *testing.T) {
	t.Parallel()
	for machine, phase := range map[string]shutdown.Phase{"g2-standard-4": shutdown.Pending, "c2d-standard-4": shutdown.Ended} {
		m := harness.NewMachine(t, `handlers: [{name: save, command: "true"}]`)
		m.Metadata.Set(gce.MachineType, "projects/1/machineTypes/"+machine)
		awaitPoll := func(after int) {
			harness.Eventually(t, "a long poll of the maintenance key", func() bool {
				total, waiting := m.Metadata.Requests(gce.Maintenance)
				return total >= after+2 && waiting > 0
			})
		}
		daemon := m.Daemon()
		awaitPoll(0)
		m.Metadata.Terminate()
		harness.Eventually(t, "the phase "+string(phase), func() bool { return m.Status().Phase == phase })
		before := m.Status().LastEvent
		daemon.Stop(syscall.SIGTERM)
		requests, _ := m.Metadata.Requests(gce.Maintenance)
		m.Daemon()
		awaitPoll(requests)
		if after := m.Status(); after.Phase != phase || after.LastEvent.ID != before.ID || after.LastEvent.DueMS != before.DueMS {
			t.Errorf("%s: %s with %+v; before the restart, %+v", machine, after.Phase, after.LastEvent, before)
		}
	}
}
