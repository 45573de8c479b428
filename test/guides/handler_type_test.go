package guides

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/test/internal/guide"
	"spot-agent/test/internal/harness"
)

const example = "examples/custom-agent"

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	harness.Must(t, err)
	return string(text)
}

func TestWriteAHandlerType(t *testing.T) {
	// A copy, so that the commands leave nothing in the tree.
	dir := t.TempDir()
	files, _ := filepath.Glob(filepath.Join(harness.Root(), example, "*.*"))
	for _, file := range files {
		text := strings.ReplaceAll(read(t, file), "=> ../..", "=> "+harness.Root())
		harness.Must(t, os.WriteFile(filepath.Join(dir, filepath.Base(file)), []byte(text), 0o644))
	}
	for _, step := range guide.Read(t, "handler-type").Steps {
		if step.Command == "cd "+example {
			continue
		}
		cmd := exec.Command("sh", "-c", step.Command)
		cmd.Dir = dir
		if strings.Contains(step.Command, "CGO_ENABLED=0") { // the detector needs cgo
			cmd.Env = append(os.Environ(), "GOFLAGS="+strings.ReplaceAll(os.Getenv("GOFLAGS"), "-race", ""))
		}
		output, err := cmd.CombinedOutput()
		if line := step.Missing(string(output)); err != nil || line != "" {
			t.Fatalf("$ %s\n%s%v\nThe guide shows: %s", step.Command, output, err, line)
		}
	}
	t.Run("as a daemon", func(t *testing.T) { preemptAndReboot(t, filepath.Join(dir, "custom-agent")) })
}

// preemptAndReboot shows that a type's resume outlives both the boot and its config.
func preemptAndReboot(t *testing.T, agent string) {
	m := harness.NewMachine(t, `handlers:
- {name: why, type: note, file: why.txt, size: 7, needs: worker}
- {name: worker, type: pause, flag: paused}
- {name: broken, type: note, file: absent/why.txt}`)
	m.Program = agent
	report := m.Preempt()
	harness.WantResults(t, report, "why=ok worker=ok broken=failed")
	if detail := report.Handler("why").Detail; detail != "8 bytes" || m.Read("why.txt") != "preempt" {
		t.Errorf("the detail is %q, and the file has %q", detail, m.Read("why.txt"))
	}
	_, err := os.Stat(m.Path("paused"))
	harness.Must(t, err)
	m.Reboot()
	m.Configure("handlers: []")
	m.Daemon()
	harness.Eventually(t, "the resume", func() bool {
		last := m.Status().LastEvent
		return last != nil && last.Settled
	})
	if _, err := os.Stat(m.Path("paused")); err == nil {
		t.Error("the flag is still set")
	}
}
