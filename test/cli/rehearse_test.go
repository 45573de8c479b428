package cli

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"spot-agent/internal/daemon/control"
	"spot-agent/test/internal/harness"
)

// withAndWithoutDaemon runs test on a machine whose only handler is gated.
func withAndWithoutDaemon(t *testing.T, test func(t *testing.T, m *harness.Machine)) {
	t.Parallel()
	for _, name := range []string{"alone", "in the daemon"} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, patient+"handlers: "+gated)
			if name != "alone" {
				m.Daemon()
			}
			test(t, m)
		})
	}
}

func TestARehearsalAsksThenRunsThenResumes(t *testing.T) {
	withAndWithoutDaemon(t, func(t *testing.T, m *harness.Machine) {
		m.Write("go", "")
		harness.WantText(t, m.Run(2, "rehearse").Stderr.String(), "Go on? [y/N]", "nothing was run")
		expect(t, "runs with no answer", m.Read("runs"), "")
		cmd := m.Agent("rehearse", "--reason", "Shutdown")
		cmd.Stdin = strings.NewReader("Y\r\n")
		rehearsal := harness.Start(t, cmd)
		expect(t, "exit status", rehearsal.Wait(), 0)
		harness.WantText(t, rehearsal.Stdout.String(), "rehearsal of shutdown", "gated |#", "gated: resumed")
		expect(t, "escapes in a pipe", strings.Contains(rehearsal.Stdout.String(), "\x1b"), false)
		expect(t, "runs", words(m, "runs"), "run resume")
	})
}

func TestAnInterruptedRehearsalStillResumes(t *testing.T) {
	withAndWithoutDaemon(t, func(t *testing.T, m *harness.Machine) {
		rehearsal := m.Start("rehearse", "--yes", "--json")
		m.AwaitText("runs")
		rehearsal.Signal(syscall.SIGHUP)
		harness.WantResults(t, rehearsal.Report(), "gated=interrupted")
		expect(t, "runs", words(m, "runs"), "run resume")
	})
}

func TestARealNoticeTakesOverFromARehearsal(t *testing.T) {
	m := newMachine(t, patient+`handlers: {name: a, dir: $DIR, command: 'if [ "$SPOT_REHEARSAL" = 1 ]; then touch rehearsing; sleep 1000; fi', resume: 'touch resumed'}`)
	m.Daemon()
	rehearsal := m.Start("rehearse", "--yes", "--json")
	m.AwaitFile("rehearsing")
	expect(t, "/ready", m.Ready(), http.StatusServiceUnavailable)
	m.Metadata.Preempt()
	harness.WantResults(t, rehearsal.Report(), "a=interrupted")
	awaitStatus(t, m, "the real event", func(s control.Status) bool { return !s.LastEvent.Rehearsal && s.LastEvent.Summary() == "a=ok" })
	_, err := os.Stat(m.Path("resumed"))
	expect(t, "the resume waits for the real event", os.IsNotExist(err), true)
}

func TestADaemonThatStartsBesideARehearsalIsArmedAndIsNotUndone(t *testing.T) {
	m := newMachine(t, `budget: 10m
handlers: {name: a, dir: $DIR, command: '[ -z "$SPOT_REHEARSAL" ] || { touch rehearsing; sleep 1000; }', resume: 'echo resume >>runs'}`)
	rehearsal := m.Start("rehearse", "--yes", "--json")
	m.AwaitFile("rehearsing")
	m.Daemon()
	preemptAndWant(t, m, "a=ok")
	harness.WantResults(t, rehearsal.Report(), "a=interrupted")
	expect(t, "runs", m.Read("runs"), "")
}
