package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/job"
	"spot-agent/internal/testutil/needs"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// python is Debian's. One in a user's PATH may be a shell script that starts it.
const python = "/usr/bin/python3"

// world is what a job's VMs share: the path of its folder, the store, and the gates that let it work.
type world struct {
	*harness.Machine
	t *testing.T
	// keys are the job's, beside its name, type and folder. $GATES, $STORE and $WORK stand for those.
	keys string
	vms  int
}

func newWorld(t *testing.T, keys string) *world {
	t.Parallel()
	needs.Program(t, python)
	w := &world{Machine: harness.NewMachine(t, ""), t: t, keys: keys}
	for _, folder := range []string{"gates", "store"} {
		harness.Must(t, os.Mkdir(w.Path(folder), 0o755))
	}
	w.copyPrograms()
	return w
}

func (w *world) copyPrograms() {
	harness.Must(w.t, os.CopyFS(w.Path("work"), os.DirFS("testdata/programs")))
}

func (w *world) expand(text string) string {
	return strings.NewReplacer("$GATES", w.Path("gates"), "$STORE", "file://"+w.Path("store"), "$WORK", w.Path("work")).Replace(text)
}

// loseDisk takes the job's folder away, as the end of its VM does.
func (w *world) loseDisk() { harness.Must(w.t, os.RemoveAll(w.Path("work"))) }

// allow lets the job do its steps up to this one.
func (w *world) allow(step int) {
	for n := 1; n <= step; n++ {
		w.Write(fmt.Sprint("gates/", n), "")
	}
}

// workTo also waits until it has.
func (w *world) workTo(step int) {
	w.t.Helper()
	w.allow(step)
	harness.Eventually(w.t, fmt.Sprint("step ", step), func() bool { return w.Read("work/step") == strconv.Itoa(step) })
}

// vm is one machine of a world.
type vm struct {
	*harness.Machine
	w      *world
	t      *testing.T
	keeper *harness.Process
}

func (w *world) newVM() *vm {
	w.vms++
	m := harness.NewMachineWithQuickDisk(w.t, w.expand("budget: 10m\nhandlers:\n- {name: sim, type: job, dir: $WORK, "+w.keys+"}"))
	m.Metadata.Set(gce.Name, fmt.Sprint("vm-", w.vms))
	m.Metadata.Set(gce.ID, fmt.Sprint(w.vms))
	return &vm{Machine: m, w: w, t: w.t}
}

func (v *vm) status() (status job.Status) {
	v.t.Helper()
	harness.Must(v.t, json.Unmarshal([]byte(v.Run(0, "job", "list", "--json").Stdout.String()), &status))
	return status
}

// exec returns once the job runs.
func (v *vm) exec(flags ...string) {
	v.t.Helper()
	v.keeper = v.Start(append([]string{"job", "exec", "sim"}, flags...)...)
	v.awaitStarts(1)
	v.AwaitPoll()
	if strings.Contains(v.w.keys, "upload") {
		v.keeper.AwaitLog("save ended")
	}
}

func (v *vm) awaitStarts(n int) {
	v.t.Helper()
	harness.Eventually(v.t, fmt.Sprint("start ", n), func() bool {
		isGone, log := v.keeper.Exited(), v.keeper.Stderr.String()
		starts := strings.Count(log, "the job is started") + strings.Count(log, "the job is thawed")
		if isGone && starts < n {
			v.t.Fatal("job exec has exited")
		}
		return starts >= n
	})
}

// preempt returns the job's result.
func (v *vm) preempt(want event.Result) event.Handler {
	v.t.Helper()
	v.Metadata.Preempt()
	harness.Eventually(v.t, "the handlers' end", func() bool { return v.Status().Phase == shutdown.Ended })
	h := *v.Status().LastEvent.Handler("sim")
	if h.Result != want {
		v.t.Fatalf("the result is %+v, want %s", h.Outcome, want)
	}
	return h
}

// cut ends the keeper as a power cut would, and leaves the VM as its next boot finds it.
func (v *vm) cut() {
	v.keeper.Stop(syscall.SIGKILL) // which also waits for init, since that has its output
	v.Reboot()
}

// finish lets the job run to its end.
func (v *vm) finish() {
	v.t.Helper()
	v.w.allow(lastStep)
	if status := v.keeper.Wait(); status != 0 {
		v.t.Fatalf("job exec exited with %d", status)
	}
}

// fetch returns a file of the latest checkpoint.
func (w *world) fetch(name string) string {
	w.t.Helper()
	to := filepath.Join(w.t.TempDir(), "fetched")
	if p := harness.Start(w.t, w.Command(harness.Binary(), "restore", "--from", w.expand("$STORE"), "--to", to)); p.Wait() != 0 {
		w.t.Fatal("cannot restore")
	}
	text, _ := os.ReadFile(filepath.Join(to, name))
	return strings.TrimSpace(string(text))
}

// lastStep is that of the programs in testdata.
const lastStep = 5

// everyStepOnce is what they leave in out.txt.
const everyStepOnce = "1 1\n2 3\n3 6\n4 10\n5 15"

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
