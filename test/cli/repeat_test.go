package cli

import (
	"strings"
	"syscall"
	"testing"

	"spot-agent/internal/event"
	"spot-agent/test/internal/harness"
)

func TestAPreemptionAfterMaintenanceSavesOnlyTheJobThatWorkedOn(t *testing.T) {
	t.Parallel()
	m := harness.NewMachineWithQuickDisk(t, `budget: 10m
maintenance_lead: 1h
handlers:
- {name: works, type: checkpoint, signal: USR1, process: {pidfile: works.pid}, until: {file: works.saved}}
- {name: quits, type: checkpoint, signal: USR1, process: {pidfile: quits.pid}, until: {file: quits.saved}}
- {name: restarts, type: checkpoint, command: 'echo >>$DIR/restarts.saved; kill -USR1 $(cat $DIR/restarts.pid)', process: {pidfile: restarts.pid}, until: {exit: true}}
- {name: hangs, type: checkpoint, command: 'mkdir $DIR/once || sleep 600', timeout: 2s}
- {name: disks, type: flush, paths: [/dev/shm], command: 'echo flush >>$DIR/flushes'}`)
	start := func(name, then string) *harness.Process {
		m.Write(name+".pid", "")
		job := harness.Start(t, m.Command("sh", "-c", "trap 'echo save >>"+name+".saved; "+then+"' USR1; echo $$ >"+name+".pid; while :; do sleep 0.01; done"))
		m.AwaitText(name + ".pid")
		return job
	}
	start("works", "")
	quits := start("quits", "exit 0")
	start("restarts", "exit 0")
	daemon := m.Daemon()
	m.Metadata.Terminate()
	daemon.AwaitLog("all handlers have ended")
	quits.Wait()
	start("restarts", "exit 0")
	m.Metadata.Preempt()
	harness.Eventually(t, "the second round", func() bool { return strings.Count(daemon.Stderr.String(), "all handlers have ended") == 2 })
	daemon.Stop(syscall.SIGTERM)

	report := m.Start("report", "--json").Report()
	harness.WantResults(t, report, "works=ok quits=ok restarts=ok hangs=timeout disks=ok")
	for file, want := range map[string]int{"works.saved": 2, "quits.saved": 1, "restarts.saved": 1, "flushes": 2} {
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
