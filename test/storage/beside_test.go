//go:build !race

package storage

import (
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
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
			expectText(t, s.Preempt().Handlers[0].Error, `kept the earlier version of "model.json", "optimizer" \(`)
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
	scenes["the first of a few shards"] = func(t *testing.T) {
		s := newStage(t, bySignal+", until: {exit: true}", `
up(); asked()
for i in range(3): put(f"model-part{i}.bin", "whole shard"); time.sleep(0.02)
put("model-part3.bin", "who"); time.sleep(0.05); put("train.log", "Traceback"); os._exit(1)`)
		s.preempt(event.Failed)
		s.next().expectTexts(files{"train.log": "Traceback"})
	}
	scenes["it overwrites one that was never sent"] = func(t *testing.T) {
		s := newStage(t, restoring, `
def save(step): put("model", step); put("optimizer", step)
save("1"); up(); hear("go"); save("2"); time.sleep(0.1); tell("saved"); asked(); put("model", "3"); os._exit(1)`)
		s.Run(0, "save")
		s.Write("go", "")
		s.AwaitFile("saved")
		s.configure("", bySignal+", until: {exit: true}")
		s.preempt(event.Failed)
		s.Reboot()
		s.restore(0)
		for _, v := range []vm{s.vm, s.next()} {
			v.check(`assert open("model").read() == open("optimizer").read() != "3"`)
		}
	}
	scenes["it is made in place, as the daemon has seen an earlier one made"] = func(t *testing.T) {
		s := newStage(t, bySignal+", until: {exit: true}", `
put("model", "1111")
with open("model", "r+b", buffering=0) as f:
    up()
    for look in "abc": hear(look); f.write(b"2"); tell("wrote-" + look)
    f.write(b"2")
tell("saved"); asked()
with open("model", "r+b") as f: f.write(b"3")
os._exit(1)`)
		daemon := s.Daemon("--once", "--json")
		for _, look := range []string{"a", "b", "c"} {
			s.Write(look, "")
			s.AwaitFile("wrote-" + look)
			time.Sleep(time.Second) // for the daemon's next look at open files
		}
		s.AwaitFile("saved")
		s.Run(0, "save")
		s.Metadata.Preempt()
		harness.WantResults(t, daemon.Report(), "job=failed")
		s.next().expectTexts(files{"model": "2222"})
	}
	scenes["it had only just emptied its last file at the ask"] = func(t *testing.T) {
		s := newStage(t, restoring, `put("shard-0", "1"); put("shard-1", "1"); up()`)
		s.job.Wait()
		s.Run(0, "save")
		s.python(`
last = open("shard-1", "wb", buffering=0); put("shard-0", "2"); up(); tell("saving")
while not asks: last.truncate(0); time.sleep(0.05)
last.write(b"?"); os._exit(1)`)
		s.AwaitFile("saving")
		s.configure("", bySignal+", until: {exit: true}")
		s.preempt(event.Failed)
		s.next().expectTexts(files{"shard-0": "1", "shard-1": "1"})
	}
	scenes["the first of two files that are renamed"] = func(t *testing.T) {
		s := newStage(t, bySignal+", until: {exit: true}", `
up(); asked(); put("train.log", "1"); rename_in("model", "1"); rename_in("optimizer", "1"); time.sleep(0.05); put("model.tmp", "2"); os._exit(1)`)
		s.preempt(event.Failed)
		s.next().expectTexts(files{"train.log": "1"})
	}
	play(t, scenes)
}
