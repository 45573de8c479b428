//go:build vm

package vm

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/store/gcs/gcstest"
)

// budget is what Compute Engine allows from the power button to the power cut.
const budget = 30 * time.Second

// unhurried opens the config of a test that is about order, not time, so that a
// slow host cannot cut its handlers.
const unhurried = "budget: 200s\n"

// installed has the package installed, the simulator up and trainer.service running.
var installed *Snapshot

var noSnapshot = flag.Bool("no-snapshot", false, "do not make the shared snapshot: the chosen tests boot a guest of their own")

func TestMain(m *testing.M) {
	if flag.Parse(); *noSnapshot {
		m.Run()
		return
	}
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	store, err := gcstest.FakeProgram()
	if err != nil {
		return err
	}
	files, _ := filepath.Glob("testdata/*")
	files = append(slices.DeleteFunc(files, isFolder), store)
	for _, pattern := range []string{"*_amd64.deb", "*.x86_64.rpm", "*_amd64.tar.gz"} {
		found, _ := filepath.Glob(filepath.Join(os.Getenv("DIST"), pattern))
		if len(found) != 1 {
			return fmt.Errorf("want one %s in $DIST: run make test-vm", pattern)
		}
		files = append(files, found...)
	}
	dir, err := os.MkdirTemp("", "vm")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	began := time.Now()
	if installed, err = NewSnapshot(os.Getenv("VM_IMAGE"), dir, ". /opt/test/setup.sh", files...); err != nil {
		return err
	}
	fmt.Printf("booted and installed in %.0f s\n", time.Since(began).Seconds())
	m.Run()
	return nil
}

// isFolder tells the files that only one test needs, and brings itself.
func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// start gives a test its own guest, in which the agent holds its lock and runs
// the given config, or the packaged one if that is empty.
func start(t *testing.T, config string) *Guest {
	t.Helper()
	t.Parallel()
	g := installed.Start(t)
	t.Cleanup(func() {
		if t.Failed() {
			explain(t, g)
		}
	})
	if config != "" {
		g.Write("/etc/spot-agent/config.yaml", config)
		g.Run("systemctl restart spot-agent")
	}
	awaitProtection(g)
	return g
}

func awaitProtection(g *Guest) {
	g.t.Helper()
	g.Await("systemctl show -P StatusText spot-agent | grep -q 'Watching.*lock held' && systemctl -q is-active spot-agent-guard")
}

// explain prints the story and the journal of a test that failed.
func explain(t *testing.T, g *Guest) {
	if _, err := g.Try("true"); err != nil {
		g.Cut()
		g.Boot()
	}
	journal, _ := g.Try("cat /data/log; journalctl -b 1 -o short-monotonic | grep -E 'spot-agent|spot-job|logind|google|trainer' | tail -n 80")
	t.Log(journal)
}

// simulate steers the metadata server: "preempt", "spare", "fault/503".
func simulate(g *Guest, action string) {
	g.t.Helper()
	g.Run("curl -fsS -X POST 127.0.0.1:8169/simulate/" + action)
}

// noted is a shell condition: someone has run "note LINE".
func noted(line string) string { return "grep -qx '" + line + "' /data/log" }

// after is a shell command that waits until someone has run "note LINE".
func after(line string) string { return "until " + noted(line) + "; do sleep 0.2; done" }

// wantStory checks that each line was noted exactly once, and in this order.
func wantStory(t testing.TB, log string, lines ...string) {
	t.Helper()
	got := slices.DeleteFunc(strings.Split(log, "\n"), func(line string) bool { return !slices.Contains(lines, line) })
	if !slices.Equal(got, lines) {
		t.Errorf("want %q once each and in order; the story is:\n%s", lines, log)
	}
}

func want(t testing.TB, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// results boils a report in JSON down to its reason and results.
func results(t *testing.T, text string) string {
	t.Helper()
	var report event.Report
	if err := json.NewDecoder(strings.NewReader(text)).Decode(&report); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return fmt.Sprint(report.Reason, " ", report.Summary())
}
