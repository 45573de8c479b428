// Package plugin builds the example module, and follows the manual's guide with it.
package plugin

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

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

// Times, and the bars that draw them, differ from run to run.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\d [\d:]+ \w+|\|[#. ]+\|| +[\d.]+m?s\b`)

func TestTheGuide(t *testing.T) {
	_, guide, _ := strings.Cut(read(t, harness.Root(), "docs/architecture.md"), "\n## Writing a handler type\n")
	guide, _, _ = strings.Cut(guide, "\n## ")
	// A copy, so that the commands leave nothing in the tree.
	dir := t.TempDir()
	files, _ := filepath.Glob(filepath.Join(harness.Root(), example, "*.*"))
	all := ""
	for _, file := range files {
		text := strings.ReplaceAll(read(t, file), "=> ../..", "=> "+harness.Root())
		harness.Must(t, os.WriteFile(filepath.Join(dir, filepath.Base(file)), []byte(text), 0o644))
		all += read(t, file)
	}
	ran := 0
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```").FindAllStringSubmatch(guide, -1) {
		if block[1] != "console" {
			if !strings.Contains(all, block[2]) {
				t.Errorf("%s does not have this:\n%s", example, block[2])
			}
			continue
		}
		for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			line, shown, _ := strings.Cut(step, "\n")
			if line == "cd "+example {
				continue
			}
			cmd := exec.Command("sh", "-c", line)
			cmd.Dir = dir
			var stderr strings.Builder
			cmd.Stderr = &stderr
			out, err := cmd.Output()
			got := varying.ReplaceAllString(strings.ReplaceAll(string(out), dir, "…"), "")
			if want := varying.ReplaceAllString(shown, ""); err != nil || strings.Join(strings.Fields(got), " ") != strings.Join(strings.Fields(want), " ") {
				t.Fatalf("$ %s\n%s%s%v\nThe guide shows:\n%s", line, out, &stderr, err, shown)
			}
			ran++
		}
	}
	if ran < 5 {
		t.Fatalf("the guide has only %d commands", ran)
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
