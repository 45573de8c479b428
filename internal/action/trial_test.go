package action_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	_ "spot-agent/handlers/builtin"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/plugin"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

// The trials mostly wait, so more of them run at once than there are CPUs.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the command line is read later, and wins
	os.Exit(m.Run())
}

// trial is one handler, run against real processes and files in a folder of its own.
type trial struct {
	*testing.T
	dir      string
	turn     *turns.Turn
	log      *test.Hook
	instance event.Instance
	outcome  chan event.Outcome
}

// notebook is a Memory that a second run can be given.
type notebook struct{ sync.Map }

func (n *notebook) Remember(key, value string) { n.Store(key, value) }
func (n *notebook) Recall(key string) string {
	value, _ := n.Load(key)
	text, _ := value.(string)
	return text
}

func newTrial(t *testing.T) *trial {
	t.Parallel()
	dir, err := os.MkdirTemp("", "trial") // unlike t.TempDir, open to other users
	r := &trial{T: t, dir: dir, instance: event.Instance{Name: "vm-1", Zone: "zone-a"}}
	r.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r.must(os.Chmod(dir, 0o755))
	r.newTurn(&notebook{})
	return r
}

func (r *trial) newTurn(memory turns.Memory) {
	log, hook := test.NewNullLogger()
	deadline := time.Now().Add(time.Hour)
	r.log, r.turn = hook, &turns.Turn{
		EventID: filepath.Base(r.dir), Reason: event.Preemption, Handler: "h", Log: log, Memory: memory,
		Instance: func() event.Instance { return r.instance }, Started: time.Now(), Deadline: func() time.Time { return deadline },
	}
}

func (r *trial) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *trial) needsRoot() {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		r.Skip("needs root")
	}
}

func (r *trial) path(name string) string { return filepath.Join(r.dir, name) }

func (r *trial) write(name, content string) {
	r.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	r.must(os.WriteFile(r.path(name), []byte(content), 0o644))
}

func (r *trial) read(name string) string {
	data, _ := os.ReadFile(r.path(name))
	return strings.TrimSpace(string(data))
}

func (r *trial) eventually(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s; the last note is %q", what, r.turn.LastProgress())
		}
	}
}

// awaitPID returns the process whose PID a script has put in the file.
func (r *trial) awaitPID(name string) (process proc.Process) {
	r.Helper()
	r.eventually("the file "+name, func() bool { return r.read(name) != "" })
	_, _ = fmt.Sscan(r.read(name), &process.PID)
	if found, err := proc.Find(process.PID); err == nil {
		r.Cleanup(func() { _ = found.Signal(syscall.SIGKILL) })
		return found
	}
	return process
}

// workload starts a shell that runs setup, writes job.pid and idles. Nothing reaps
// it until the test ends, so it ends as a zombie.
func (r *trial) workload(setup string) proc.Process {
	r.Helper()
	cmd := exec.Command("/bin/sh", "-c", setup+"\necho $$ >job.pid; while :; do sleep 0.01; done")
	cmd.Dir, cmd.SysProcAttr = r.dir, &syscall.SysProcAttr{Setpgid: true}
	r.must(cmd.Start())
	r.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	return r.awaitPID("job.pid")
}

// start runs a handler with these keys. Paths start at the trial's folder.
func (r *trial) start(keys string) {
	r.Helper()
	r.run(r.load(keys))
}

func (r *trial) load(keys string) *plugin.Spec {
	r.Helper()
	d := &strictyaml.Decoder{Dir: r.dir}
	spec := new(plugin.Loader).Decode(d, d.Parse("trial.yaml", []byte("{name: h, "+strings.ReplaceAll(keys, "$DIR", r.dir)+"}")))
	if d.Errors() > 0 {
		r.Fatal(d.Problems())
	}
	return spec
}

func (r *trial) run(spec *plugin.Spec) {
	ctx := r.turn.Begin(r.Context())
	turn, outcome := r.turn, make(chan event.Outcome, 1)
	r.outcome = outcome
	go func() { outcome <- spec.Run(ctx, turn, nil) }()
}

// stillWaits returns once the handler has looked, and has given note as its reason to wait.
func (r *trial) stillWaits(note string) {
	r.Helper()
	r.eventually("the note "+note, func() bool {
		if len(r.outcome) > 0 {
			r.Fatalf("it ended %+v instead of noting %q", <-r.outcome, note)
		}
		return strings.Contains(r.turn.LastProgress(), note)
	})
}

// ends checks the result, and that its explanation holds text.
func (r *trial) ends(result event.Result, text string) event.Outcome {
	r.Helper()
	r.eventually("the result", func() bool { return len(r.outcome) > 0 })
	outcome := <-r.outcome
	if outcome.Result != result || !strings.Contains(outcome.Error+outcome.Detail, text) {
		r.Errorf("it ended %+v, want %s with %q", outcome, result, text)
	}
	return outcome
}

// cut does what the engine does at the handler's deadline.
func (r *trial) cut() event.Outcome {
	return r.turn.Cut(event.Timeout, "cut")
}

func (r *trial) want(what, got, want string) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func isGone(path string) bool { return confine.IsAbsent(confine.LookUp(path)) }
