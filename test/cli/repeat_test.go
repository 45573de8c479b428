package cli

import (
	"strings"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

// startSaver starts a job that saves at SIGUSR1, and then does then.
func startSaver(t *testing.T, m *harness.Machine, name, then string) *harness.Process {
	return startWithPidfile(t, m, name, "trap 'echo save >>"+name+".saved; "+then+"' USR1")
}

func startWithPidfile(t *testing.T, m *harness.Machine, name, setup string) *harness.Process {
	m.Write(name+".pid", "")
	job := harness.Start(t, m.Command("sh", "-c", setup+"; echo $$ >"+name+".pid; while :; do sleep 0.01; done"))
	m.AwaitText(name + ".pid")
	return job
}

func preemptAgain(t *testing.T, m *harness.Machine, daemon *harness.Process) *event.Report {
	m.Metadata.Preempt()
	harness.Eventually(t, "the second round", func() bool { return strings.Count(daemon.Stderr.String(), "all handlers have ended") == 2 })
	daemon.Stop(syscall.SIGTERM)
	return m.Start("report", "--json").Report()
}

func TestAPreemptionAfterMaintenanceSavesOnlyTheJobThatWorkedOn(t *testing.T) {
	t.Parallel()
	m := harness.NewMachineWithQuickDisk(t, `budget: 10m
maintenance_lead: 1h
handlers:
- {name: works, type: checkpoint, signal: USR1, process: {pidfile: works.pid}, until: {file: works.saved}}
- {name: quits, type: checkpoint, signal: USR1, process: {pidfile: quits.pid}, until: {file: quits.saved}}
- {name: restarts, type: checkpoint, command: 'kill -USR1 $(cat $DIR/restarts.pid)', process: {pidfile: restarts.pid}, until: {exit: true}}
- {name: hangs, type: checkpoint, command: 'mkdir $DIR/once || sleep 600', timeout: 2s}
- {name: disks, type: flush, paths: [/dev/shm], command: 'echo flush >>$DIR/flushes'}`)
	startSaver(t, m, "works", "")
	quits := startSaver(t, m, "quits", "exit 0")
	restarts := startSaver(t, m, "restarts", "exit 0")
	daemon := m.Daemon()
	m.Metadata.Terminate()
	daemon.AwaitLog("all handlers have ended")
	quits.Wait()
	restarts.Wait()
	startSaver(t, m, "restarts", "exit 0")
	report := preemptAgain(t, m, daemon)
	harness.WantResults(t, report, "works=ok quits=ok restarts=ok hangs=timeout disks=unconfirmed") // they are in memory
	for file, want := range map[string]int{"works.saved": 2, "quits.saved": 1, "restarts.saved": 2, "flushes": 2} {
		if got := len(strings.Fields(m.Read(file))); got != want {
			t.Errorf("%s has %d lines, want %d", file, got, want)
		}
	}
	if earlier := report.Handler("hangs").Earlier; len(earlier) != 1 || earlier[0].Result != event.OK {
		t.Errorf("the first checkpoint is hidden: %+v", earlier)
	}
	drawn := m.Run(1, "report").Stdout.String()
	harness.WantText(t, drawn, "hangs: ok at +", "hangs, run again: cut at its timeout", "quits: not run again: ")
}

func TestASecondTurnLeavesAloneWhatItCouldOnlyHarm(t *testing.T) {
	t.Parallel()
	m := harness.NewMachineWithQuickDisk(t, `budget: 10m
maintenance_lead: 1h
handlers:
- {name: leaving, type: checkpoint, signal: USR1, process: {pidfile: leaving.pid}, until: {exit: true}, timeout: 1s}
- {name: starting, type: checkpoint, signal: USR1, process: {pidfile: starting.pid}, until: {file: starting.saved}}
- {name: named, type: checkpoint, command: 'kill -USR1 $(cat $DIR/named.pid)', process: {pidfile: named.pid}, until: {file: named.saved}}
- {name: dump, type: checkpoint, command: 'kill -0 $(cat $DIR/db.pid) >$DIR/dump && echo rows >$DIR/dump'}
- {name: quit, after: dump, signal: USR1, process: {pidfile: db.pid}, until: {exit: true}}`)
	startSaver(t, m, "leaving", "")
	var exiting []*harness.Process
	for _, name := range []string{"starting", "named", "db"} {
		exiting = append(exiting, startSaver(t, m, name, "exit 0"))
	}
	daemon := m.Daemon()
	m.Metadata.Terminate()
	daemon.AwaitLog("all handlers have ended")
	for _, job := range exiting {
		job.Wait()
	}
	startWithPidfile(t, m, "starting", "true")
	report := preemptAgain(t, m, daemon)

	harness.WantResults(t, report, "leaving=timeout starting=ok named=ok dump=ok quit=ok")
	for name, why := range map[string]string{"leaving": "was asked to exit", "starting": "does not catch SIGUSR1 yet", "named": "not running", "dump": "has ended the job"} {
		harness.WantText(t, report.Handler(name).NotRepeated, why)
	}
	if saves, dump := m.Read("leaving.saved"), m.Read("dump"); saves != "save" || dump != "rows" {
		t.Errorf("the job on its way out saved %q, and the dump is %q", saves, dump)
	}
}
