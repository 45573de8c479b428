// Package cli tests the real binary against the simulator, as a user would run it.
package cli

import (
	"os"
	"strings"
	"testing"

	"spot-agent/internal/daemon/control"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// gated is a handler that runs until the file "go" exists, and notes each start and resume.
const gated = `{name: gated, dir: $DIR, command: 'echo run >>runs; until [ -e go ] || [ ! -d $DIR ]; do sleep 0.01; done', resume: 'echo resume >>runs'}`

// patient keeps a slow machine away from the deadline.
const patient = "budget: 10m\nlisten: 127.0.0.1:0\n"

func newMachine(t *testing.T, config string) *harness.Machine {
	t.Parallel()
	return harness.NewMachineWithQuickDisk(t, config)
}

// startJob starts a shell that runs setup, writes job.pid and idles.
func startJob(t *testing.T, m *harness.Machine, setup string) *harness.Process {
	job := harness.Start(t, m.Command("/bin/sh", "-c", setup+"\necho $$ >pid; mv pid job.pid; while :; do sleep 0.01; done"))
	m.AwaitFile("job.pid")
	return job
}

func awaitStatus(t *testing.T, m *harness.Machine, what string, holds func(control.Status) bool) {
	t.Helper()
	harness.Eventually(t, what, func() bool { return holds(m.Status()) })
}

func awaitPhase(t *testing.T, m *harness.Machine, phase shutdown.Phase) {
	t.Helper()
	awaitStatus(t, m, "the phase "+string(phase), func(s control.Status) bool { return s.Phase == phase })
}

// words gives a file's lines on one.
func words(m *harness.Machine, name string) string {
	return strings.Join(strings.Fields(m.Read(name)), " ")
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
