//go:build !race

package storage

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

func TestAFailedSaveTakesOnlyItsOwnFilesWithIt(t *testing.T) {
	play(t, map[string]func(*testing.T){
		"the job has gone, and has left a database and a new log beside it": func(t *testing.T) {
			s := newStage(t, restoring, `
def note(step):
    db = sqlite3.connect("jobs.db"); db.execute("create table if not exists done(step)")
    db.execute("insert into done values(?)", [step]); db.commit(); db.close()
put("model.json", '{"weights": [1, 2, 3]}'); put("optimizer", "old"); note(1); up(); hear("go")
note(2); put("train.log", "step 2\n"); put("optimizer", "new"); put("model.json", '{"weights": [1,'); os._exit(1)`)
			s.Run(0, "save")
			s.Write("go", "")
			s.job.Wait()
			expectText(t, s.Preempt().Handlers[0].Error, `kept the last committed version of "model.json", "optimizer" \(`)
			s.next().check(`
assert sqlite3.connect("jobs.db").execute("select max(step) from done").fetchone() == (2,)
assert [open(name).read() for name in ("train.log", "optimizer", "model.json")] == ["step 2\n", "old", '{"weights": [1, 2, 3]}']`)
		},

		"the job has gone, and only the daemon has seen its database open": func(t *testing.T) {
			s := newStage(t, restoring, `
db = os.open("table", os.O_RDWR | os.O_CREAT); put("model.json", "[1, 2, 3]"); up()
for step in "123": hear(step); os.pwrite(db, step.encode(), 0); tell("wrote-" + step)
put("model.json", "[4,"); os._exit(1)`)
			daemon := s.Daemon("--once", "--json")
			for _, step := range []string{"1", "2"} {
				s.Write(step, "")
				s.AwaitFile("wrote-" + step)
				s.Run(0, "save")
			}
			s.Write("3", "")
			s.job.Wait()
			s.Metadata.Preempt()
			harness.WantResults(t, daemon.Report(), "job=failed")
			s.next().expectTexts(files{"table": "3", "model.json": "[1, 2, 3]"})
		},

		"the save before it was renamed into place": func(t *testing.T) {
			s := newStage(t, restoring, `
put("model", "old"); up(); asked(); rename_in("model", "new"); time.sleep(0.05); put("model.tmp", "ha"); os._exit(1)`)
			s.Run(0, "save")
			s.configure("", bySignal+", until: {exit: true}")
			s.preempt(event.Failed)
			s.next().expectTexts(files{"model": "new"})
		},

		"two in a row have a folder each": func(t *testing.T) {
			s := newStage(t, restoring, `
put("step-1/a", "whole"); put("step-1/b", "whole"); up(); asked()
put("step-2/a", "ha"); time.sleep(0.05); put("step-3/a", "ha"); os._exit(1)`)
			s.Run(0, "save")
			s.configure("", bySignal+", until: {exit: true}")
			s.preempt(event.Failed)
			s.restore(0)
			for _, v := range []vm{s.vm, s.next()} {
				v.check(`assert os.listdir() == ["step-1"], os.listdir()`)
			}
		},

		"it is the first, and nothing else is there": func(t *testing.T) {
			s := newStage(t, bySignal+", until: {exit: true}", `up(); asked(); put("model", "ha"); os._exit(1)`)
			expectText(t, s.preempt(event.Failed).Error, "exited with status 1")
			s.Reboot()
			s.configure("", restoring)
			expectText(t, s.Run(1, "save").Stdout.String(), `"model" \(written by a failed save\)`)
		},

		"the results before it are in a log": func(t *testing.T) {
			s := newStage(t, bySignal+", until: {exit: true}", `
up(); asked()
for i in range(1, 5):
    put(f"out-{i}", "whole result"); time.sleep(0.02)
    with open("tasks.log", "a") as log: log.write(f"{i}\n")
put("out-5", "who"); os._exit(1)`)
			s.preempt(event.Failed)
			s.restore(0)
			for _, v := range []vm{s.vm, s.next()} {
				v.check(`assert sorted(os.listdir()) == ["out-1", "out-2", "out-3", "out-4", "tasks.log"], os.listdir()`)
			}
		},

		"a retry writes only the file that broke": func(t *testing.T) {
			s := newStage(t, restoring, `
put("run-1/config", "1"); put("run-1/result", "whole"); time.sleep(1.5); put("run-2/config", "2")
f = open("run-2/result", "wb"); f.write(bytes(1)); f.flush(); up(); idle()`)
			s.onFirstPack(func() { s.job.Signal(syscall.SIGKILL) })
			expectText(t, s.Run(1, "save").Stdout.String(), `left out "run-2" \(written by a failed save\)`)
			s.python(`put("run-2/result", "whole")`).Wait()
			s.preempt(event.OK)
			s.next().expectTexts(files{"run-1/config": "1", "run-1/result": "whole", "run-2/config": "2", "run-2/result": "whole"})
		},
	})
}

func TestAFailedSaveIsNeverMixedWithAnother(t *testing.T) {
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		before files
		save   string
	}{
		"a folder for each rank": {files{"ckpt-rank0/w": "old", "ckpt-rank1/w": "old"}, `
put("ckpt-rank0.tmp/w", "new"); shutil.rmtree("ckpt-rank0"); os.rename("ckpt-rank0.tmp", "ckpt-rank0")
time.sleep(0.05); put("ckpt-rank1.tmp/w", "n")`},
		"the first of a folder for each rank": {files{"config": "1"}, `
put("ckpt-rank0.tmp/w", "new"); os.rename("ckpt-rank0.tmp", "ckpt-rank0"); time.sleep(0.05); put("ckpt-rank1.tmp/w", "n")`},
		"two files that are renamed": {files{"model": "old", "optimizer": "old"}, `
rename_in("model", "1"); rename_in("optimizer", "1"); rename_in("optimizer", "2"); time.sleep(0.05); put("model.tmp", "2")`},
	} {
		scenes[name] = func(t *testing.T) {
			s := newStage(t, restoring, "up(); asked()"+c.save+"; os._exit(1)")
			s.write(c.before)
			s.Run(0, "save")
			s.configure("", bySignal+", until: {exit: true}")
			s.preempt(event.Failed)
			s.next().expectTexts(c.before)
		}
	}
	scenes["the first of two files that are renamed"] = func(t *testing.T) {
		s := newStage(t, bySignal+", until: {exit: true}", `
up(); asked(); put("train.log", "1"); rename_in("model", "1"); rename_in("optimizer", "1"); time.sleep(0.05); put("model.tmp", "2"); os._exit(1)`)
		s.preempt(event.Failed)
		s.next().expectTexts(files{"train.log": "1"})
	}
	play(t, scenes)
}

// closing has a file closed just after the agent has found it open. The many descriptors slow the search for its writer.
const closing = `
import ctypes, resource, select
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
def put_until_seen(name, text, step, looks):
    many = [os.open("../many", os.O_WRONLY | os.O_CREAT) for _ in range(min(15000, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 100))]
    with open(name, "w") as f:
        f.write(text); f.flush()
        libc, IN_OPEN = ctypes.CDLL(None), 0x20
        watch = libc.inotify_init(); libc.inotify_add_watch(watch, name.encode(), IN_OPEN)
        tell(step)
        opened = select.poll(); opened.register(watch)
        for _ in range(looks): opened.poll(3000) and os.read(watch, 16)
        time.sleep(0.002)
`

func TestASaveThatEndsBeforeItsWriterIsFoundIsNoLog(t *testing.T) {
	play(t, map[string]func(*testing.T){
		"it has broken off": func(t *testing.T) {
			s := newStage(t, restoring, closing+`
put("model.json", "[1, 2, 3]"); up(); hear("go"); put_until_seen("model.json", "[4,", "half", 1); os._exit(1)`)
			s.Run(0, "save")
			s.Write("go", "")
			s.AwaitFile("half")
			s.preempt(event.Failed)
			s.next().expectTexts(files{"model.json": "[1, 2, 3]"})
		},
		"it is the answer": func(t *testing.T) {
			s := newStage(t, bySignal+", until: {file: 'data/restart.*'}", closing+`
put("restart.last", "\0old"); up(); asked(); put_until_seen("restart.last", "\0new", "saved", 2); idle()`)
			s.preempt(event.OK)
			s.next().expectTexts(files{"restart.last": "\x00new"})
		},
	})
}

func TestASaveWhoseUploadANoticeHasCutOutlivesTheFailureOfTheNext(t *testing.T) {
	t.Parallel()
	s := newStage(t, restoring, `
put("step-0/w", "old"); put("step-0/done", "1"); up()
asked(); put("step-1/w", "whole"); put("step-1/done", "1")
asked(); tell("asked-again"); put("step-2/w", "ha"); os._exit(1)`)
	s.Run(0, "save")
	s.configure("", bySignal+", every: 50ms, until: {file: 'data/step-*/done'}")
	var isConfirmed atomic.Bool
	s.server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if _, err := os.Stat(s.Path("asked-again")); err == nil || r.Op != gcstest.Insert || !strings.Contains(r.Object, format.IndexFolder) {
			return nil
		}
		isConfirmed.Store(true)
		return gcstest.Status(http.StatusServiceUnavailable, "")
	})
	daemon := s.Daemon("--once", "--json")
	harness.Eventually(t, "the periodic run's index", isConfirmed.Load)
	s.Metadata.Preempt()
	harness.WantResults(t, daemon.Report(), "job=failed")
	s.Reboot()
	s.restore(0)
	for _, v := range []vm{s.vm, s.next()} {
		v.check(`assert sorted(os.listdir()) == ["step-0", "step-1"], os.listdir()`)
	}
}
