//go:build !race

package storage

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/needs"
	"spot-agent/test/internal/harness"
)

// prelude starts every job. It works in data, and tells the test of its steps by files beside that.
// A job that never rests calls busy(). Linux may give each session an equal share of the cores, and a few
// such jobs would then starve the test, which is also their store and their metadata server.
const prelude = `
import itertools, mmap, os, shutil, signal, sqlite3, subprocess, sys, threading, time
os.makedirs("data", exist_ok=True); os.chdir("data")
def tell(step): open("../" + step, "w").close()
def hear(step):
    while not os.path.exists("../" + step): time.sleep(0.01)
def put(name, text):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w") as f: f.write(text)
def rename_in(name, text): put(name + ".tmp", text); os.replace(name + ".tmp", name)
def beside(work): threading.Thread(target=work, daemon=True).start()
asks = []
signal.signal(signal.SIGUSR1, lambda *_: asks.append(1))
def asked():
    while not asks: time.sleep(0.01)
    asks.clear()
def up(): put("../pid", str(os.getpid())); tell("up")
def idle(): time.sleep(600)
def busy():
    try:
        with open("/proc/self/autogroup", "w") as group: group.write("12")
    except OSError: pass
`

// bySignal asks the job of prelude.
const bySignal = restoring + ", signal: USR1, process: {pidfile: pid}"

// stage is a VM with a job.
type stage struct {
	vm
	server *gcstest.Server
	job    *harness.Process
}

// play runs scenes at the same time, since they mostly wait.
func play(t *testing.T, scenes map[string]func(*testing.T)) {
	t.Parallel()
	together(t, scenes)
}

func together(t *testing.T, scenes map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, scene := range scenes {
		all.Go(func() { t.Run(name, scene) })
	}
	all.Wait()
}

// newStage returns once the job has called up().
func newStage(t *testing.T, keys, script string) stage {
	needs.ToPause(t)
	s := stage{server: gcstest.Start(t, gcstest.Options{})}
	s.vm = newVM(t, s.server, keys)
	s.job = s.python(script)
	s.AwaitFile("up")
	return s
}

func (v vm) python(script string) *harness.Process {
	needs.Program(v.t, "python3")
	cmd := v.Command("python3", "-c", prelude+strings.ReplaceAll(script, "\t", "    "))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return harness.Start(v.t, cmd)
}

// next restores on another VM.
func (s stage) next() vm {
	s.t.Helper()
	fresh := newVM(s.t, s.server, restoring)
	fresh.restore(0)
	return fresh
}

// texts reads the files of data, and gives a long one by its first letter and its length.
func (v vm) texts() files {
	found := files{}
	harness.Must(v.t, filepath.WalkDir(v.data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		if name, _ := filepath.Rel(v.data, path); len(text) > 100 {
			found[name] = fmt.Sprintf("%c×%d", text[0], len(text))
		} else {
			found[name] = string(text)
		}
		return err
	}))
	return found
}

func (v vm) expectTexts(want files) {
	v.t.Helper()
	if got := v.texts(); fmt.Sprint(got) != fmt.Sprint(want) {
		v.t.Errorf("data has %q, want %q", got, want)
	}
}

// check runs a script of assertions on data.
func (v vm) check(script string) {
	v.t.Helper()
	if checker := v.python(script); checker.Wait() != 0 {
		v.t.Errorf("the restored folder is of no use:\n%s", &checker.Stderr)
	}
}

// runShort gives the handler so little time that it has to give up on something. A loaded machine may
// need more to get as far as saying so. Each try gets a new stage, since an ask changes the job.
func runShort(keys, says string, build func() stage) (stage, event.Outcome) {
	return runFor(3, keys, says, build)
}

func runFor(timeout int, keys, says string, build func() stage) (stage, event.Outcome) {
	for ; ; timeout *= 2 {
		s := build()
		s.configure("", fmt.Sprint(keys, ", timeout: ", timeout))
		outcome := s.Preempt().Handlers[0].Outcome
		if text := outcome.Error + outcome.Detail; strings.Contains(text, says) || outcome.Result == event.OK || timeout >= 30 {
			expectText(s.t, text, says)
			return s, outcome
		}
	}
}
