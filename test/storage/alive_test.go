//go:build !race

package storage

import (
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

const bank = `
busy(); db = sqlite3.connect("bank.db", isolation_level=None)
db.execute("pragma journal_mode=" + mode); db.execute("pragma synchronous=off")
db.execute("create table accounts(id integer primary key, balance, filler)")
db.execute("begin"); db.executemany("insert into accounts values(?, 0, randomblob(1000))", [(i,) for i in range(3000)]); db.execute("commit")
db.execute("create table done(n)"); db.execute("insert into done values(0)")
for n in itertools.count(1):
	if reconnects: db.close(); db = sqlite3.connect("bank.db", isolation_level=None); db.execute("pragma synchronous=off")
	db.execute("begin")
	db.execute("update accounts set balance = balance + 1 where id = ?", (n * 7919 % 3000,))
	db.execute("update accounts set balance = balance - 1 where id = ?", (n * 104729 % 3000,))
	db.execute("update done set n = ?", (n,)); db.execute("commit")
	if n == 200: up()
	if n % 20 == 0: time.sleep(0.001)
`

const bankIsSound = `
db = sqlite3.connect("bank.db")
assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
assert db.execute("select sum(balance) from accounts").fetchone() == (0,)
assert db.execute("select n from done").fetchone()[0] >= 200
`

func database(settings string) func(*testing.T) {
	return func(t *testing.T) {
		s := newStage(t, restoring, settings+bank)
		s.preempt(event.OK)
		s.next().check(bankIsSound)
		if s.job.Exited() {
			t.Error("the job has ended")
		}
	}
}

// onFirstPack runs a step of the test while the first pack is on its way.
func (s stage) onFirstPack(step func()) {
	once := sync.OnceFunc(step)
	s.server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Insert && strings.Contains(r.Object, format.PackFolder) {
			once()
		}
		return nil
	})
}

func TestWorkArrivesFromAFolderThatIsAlive(t *testing.T) {
	play(t, map[string]func(*testing.T){
		"SQLite with a WAL":                   database(`mode, reconnects = "wal", False`),
		"SQLite with a journal":               database(`mode, reconnects = "delete", False`),
		"SQLite, opened for each transaction": database(`mode, reconnects = "delete", True`),

		"the job itself calls save, while a thread writes its database": func(t *testing.T) {
			s := stage{server: gcstest.Start(t, gcstest.Options{})}
			s.vm = newVM(t, s.server, restoring)
			s.Env = append(s.Env, "AGENT="+harness.Binary())
			job := s.python(`
def up(): beside(lambda: os._exit(subprocess.call([os.environ["AGENT"], "save", "--config", "../config.yaml"])))
mode, reconnects = "wal", False` + bank)
			if job.Wait() != 0 {
				t.Fatal("the save fell short")
			}
			s.next().check(bankIsSound)
		},

		"a task runner always has an output open": func(t *testing.T) {
			s := newStage(t, restoring, `
time.sleep(1.5); log, output = open("joblog", "w"), open("0.out", "w")
for n in itertools.count():
	if n == 2: up()
	following = open(f"{n + 1}.out", "w"); output.write(str(n)); time.sleep(0.05); output.close(); output = following
	print(n, file=log, flush=True)`)
			s.preempt(event.OK)
			s.next().check(`
logged = open("joblog").read().split()
assert len(logged) >= 2 and all(open(n + ".out").read() == n for n in logged)
assert all(open(name).read() for name in os.listdir() if name.endswith(".out"))`)
		},

		"a new segment comes with the manifest that names it": func(t *testing.T) {
			s := newStage(t, restoring, `
time.sleep(1.5)
for n in itertools.count():
	segment = open(f"segment-{n}", "wb", buffering=0); segment.write(bytes(8)); rename_in("CURRENT", f"segment-{n}")
	if n == 0: up()
	for _ in range(200): segment.write(bytes(8)); time.sleep(0.01)`)
			s.preempt(event.OK)
			s.next().check(`assert os.path.exists(open("CURRENT").read())`)
		},

		"logs grow beside the checkpoint, and are not paused": func(t *testing.T) {
			s := newStage(t, bySignal+", until: {file: data/model}", `
busy(); a, b = open("a.log", "w"), open("b.log", "a")
def log():
	for n in itertools.count():
		print(n, file=a, flush=True); print(n, file=b, flush=True)
		if n == 10: up()
		if n % 50 == 0: time.sleep(0.001)
beside(log); asked(); rename_in("model", "saved"); idle()`)
			if detail := s.preempt(event.OK).Detail; strings.Contains(detail, "paused") {
				t.Error(detail)
			}
			s.next().check(`
a, b = open("a.log").read().split(), open("b.log").read().split()
assert a == [str(n) for n in range(len(a))] and a[:len(b)] == b and 10 <= len(b) and len(a) - len(b) in (0, 1), (len(a), len(b))
assert open("model").read() == "saved"`)
		},

		"a task runner's log agrees with its outputs": func(t *testing.T) {
			s := newStage(t, restoring, `
for n in itertools.count():
	rename_in(f"out/{n}", str(n))
	with open("tasks.log", "a") as log: print(n, file=log)
	if n == 10: up()
	time.sleep(0.01)`)
			s.preempt(event.OK)
			s.next().check(`
logged, made = open("tasks.log").read().split(), [name for name in os.listdir("out") if name.isdigit()]
assert len(logged) > 10 and len(made) - len(logged) in (0, 1), (len(made), len(logged))
assert all(open("out/" + n).read() == n for n in logged)`)
		},

		"a shell loop that keeps nothing open is taken at one moment": func(t *testing.T) {
			s := newStage(t, restoring, `
busy(); put("a", "0" * 9); put("b", "0" * 9); up()
os.execvp("sh", ["sh", "-c", "n=100000000; while :; do n=$((n+1)); printf $n 1<>a; printf $n 1<>b; [ $((n%50)) = 0 ] && sleep 0.002; done"])`)
			harness.Eventually(t, "the loop", func() bool { return strings.HasPrefix(s.Read("data/b"), "1") })
			s.preempt(event.OK)
			s.next().check(`assert int(open("a").read()) - int(open("b").read()) in (0, 1)`)
		},

		"the job deletes step 1 during the upload": func(t *testing.T) {
			s := newStage(t, bySignal+", until: {file: data/step-*}", `
put("step-1", "1" * 3000000); up(); asked(); rename_in("step-2", "2" * 3000000)
hear("sending"); os.remove("step-1"); tell("deleted"); idle()`)
			s.onFirstPack(func() {
				s.Write("sending", "")
				s.AwaitFile("deleted")
			})
			s.preempt(event.OK)
			if got := s.next().texts(); got["step-2"] != "2×3000000" {
				t.Errorf("restored %q", got)
			}
		},

		"a shard appears during the upload": func(t *testing.T) {
			s := newStage(t, bySignal+", until: {file: data/shard-*}", `
up(); asked(); rename_in("shard-0", "0"); hear("sending"); rename_in("shard-1", "1"); tell("written"); idle()`)
			s.onFirstPack(func() {
				s.Write("sending", "")
				s.AwaitFile("written")
			})
			s.preempt(event.OK)
			s.next().expectTexts(files{"shard-0": "0", "shard-1": "1"})
		},

		"a second file is waited for": func(t *testing.T) {
			s := newStage(t, bySignal+", until: {file: data/model}", `
up(); asked()
with open("optimizer", "w") as f:
	f.write("half"); f.flush(); rename_in("model", "saved"); hear("sending"); time.sleep(1); f.write(" and half")
idle()`)
			s.onFirstPack(func() { s.Write("sending", "") })
			s.preempt(event.OK)
			s.next().expectTexts(files{"model": "saved", "optimizer": "half and half"})
		},

		"the job is too busy to answer": func(t *testing.T) {
			s, outcome := runShort(bySignal+", until: {file: data/model}", "not confirmed by the job", func() stage {
				return newStage(t, "", `put("model", "its own"); up(); idle()`)
			})
			if outcome.Result != event.Timeout {
				t.Errorf("%+v", outcome)
			}
			s.next().expectTexts(files{"model": "its own"})
		},

		"the job has finished before the notice": func(t *testing.T) {
			s := newStage(t, bySignal+", optional: true, until: {file: data/model}", `put("result", "42"); up()`)
			s.job.Wait()
			expectText(t, s.preempt(event.Skipped).Error, "not running.*not confirmed by the job: uploaded 1 file")
			s.next().expectTexts(files{"result": "42"})
		},

		"the ask's STOP file stays behind": func(t *testing.T) {
			s := newStage(t, restoring+", command: touch data/STOP, process: {pidfile: pid}, until: {file: data, exit: true}", `
up(); hear("data/STOP"); put("state", "saved")`)
			expectText(t, s.preempt(event.OK).Detail, `left out "STOP" \(written by the ask\)`)
			s.configure("", restoring)
			s.Run(0, "save")
			s.next().expectTexts(files{"state": "saved"})
			s.restore(0)
			s.expectTexts(files{"state": "saved"})
		},

		"a file that is written through a mapping is sent again": func(t *testing.T) {
			s := newStage(t, restoring+", command: 'true'", `
put("state", "1")
with open("state", "r+b") as f: memory = mmap.mmap(f.fileno(), 1)
memory[0:1] = b"2"; up(); hear("first"); memory[0:1] = b"3"; tell("second"); hear("again"); memory[0:1] = b"4"; memory.close(); tell("third"); idle()`)
			for _, step := range [][3]string{{"", "up", "2"}, {"first", "second", "3"}, {"again", "third", "4"}} {
				if step[0] != "" {
					s.Write(step[0], "")
				}
				s.AwaitFile(step[1])
				s.Run(0, "save")
				s.next().expectTexts(files{"state": step[2]})
			}
		},

		"a log that grows is exported as it was committed": func(t *testing.T) {
			s := newStage(t, restoring+", command: 'true', export: {to: 'gs://"+gcstest.Bucket+"/plain', files: [log]}", `
log = open("log", "a")
for n in itertools.count():
	print(n, file=log, flush=True); time.sleep(0.002)
	if n == 10: up()`)
			s.preempt(event.OK)
			committed, err := os.ReadFile(s.next().Path("data/log"))
			if harness.Must(t, err); string(s.server.Get("plain/log")) != string(committed) {
				t.Errorf("exported %d bytes of %d", len(s.server.Get("plain/log")), len(committed))
			}
		},
	})
}

func TestASaveThatIsNotWholeIsNotOKAndIsNotCommitted(t *testing.T) {
	// withGood starts a job whose first save is in the store.
	withGood := func(t *testing.T, keys, script string) stage {
		s := newStage(t, restoring, script)
		s.Run(0, "save")
		s.configure("", keys)
		return s
	}
	play(t, map[string]func(*testing.T){
		"it raises half way, and the job exits 1": func(t *testing.T) {
			s := withGood(t, bySignal+", until: {file: data/model}", `put("model", "good"); up(); asked(); put("model", "ha"); time.sleep(0.2); sys.exit(1)`)
			expectText(t, s.preempt(event.Failed).Error, `exited with status 1.*kept the earlier version of "model"`)
			s.next().expectTexts(files{"model": "good"})

			// Neither a later run nor the same disk gives the job what that save has left.
			s.configure("", restoring)
			expectText(t, s.preempt(event.Unconfirmed).Error, "still as a failed save left it")
			s.next().expectTexts(files{"model": "good"})
			s.restore(0)
			s.expectTexts(files{"model": "good"})
		},

		"it fails after deleting the one before": func(t *testing.T) {
			s := withGood(t, bySignal+", until: {file: data/step-*/done}", `
put("step-1/model", "good"); put("step-1/done", ""); up(); asked(); shutil.rmtree("step-1"); put("step-2/model", "ha"); os._exit(1)`)
			s.preempt(event.Failed)
			s.next().expectTexts(files{"step-1/model": "good", "step-1/done": ""})
		},

		"a second file stays half written": func(t *testing.T) {
			s, outcome := runShort(bySignal+", until: {file: data/model}", `"optimizer" was still being written`, func() stage {
				return withGood(t, "", `
put("model", "old"); put("optimizer", "old"); up()
while True: asked(); f = open("optimizer", "w"); f.write("ha"); f.flush(); rename_in("model", "new")`)
			})
			if outcome.Result != event.Failed {
				t.Errorf("%+v", outcome)
			}
			s.next().expectTexts(files{"model": "old", "optimizer": "old"})
		},

		"with no ask, one is under way in place": func(t *testing.T) {
			s, _ := runShort(restoring, `kept the earlier version of "model"`, func() stage {
				s := withGood(t, "", `
put("model", "good"); up(); hear("go"); f = open("model", "wb"); f.write(bytes(2)); f.flush(); put("result", "whole"); tell("half"); idle()`)
				s.Write("go", "")
				s.AwaitFile("half")
				return s
			})
			s.next().expectTexts(files{"model": "good", "result": "whole"})
		},

		"it has overwritten some of the shards before the file of watch": func(t *testing.T) {
			s, _ := runShort(restoring+", watch: data/done", `kept the earlier version of "shard-0"`, func() stage {
				s := withGood(t, "", `
for name in "shard-0", "shard-1", "done": put(name, "1"); time.sleep(0.02)
up(); hear("go"); put("shard-0", "2"); put("status.json", "2"); tell("half"); idle()`)
				s.Write("go", "")
				s.AwaitFile("half")
				return s
			})
			s.next().expectTexts(files{"shard-0": "1", "shard-1": "1", "done": "1", "status.json": "2"})
		},

		"it has hung for long, having truncated the last one": func(t *testing.T) {
			// The wait outlasts that after which any other file would pass for a log.
			s, _ := runFor(14, restoring, `"model" was still being written`, func() stage {
				s := withGood(t, restoring, `
put("model", "good"); up(); hear("go"); f = open("model", "wb"); f.write(bytes(2)); f.flush(); tell("half"); idle()`)
				s.Write("go", "")
				s.AwaitFile("half")
				return s
			})
			s.next().expectTexts(files{"model": "good"})
		},

		"its writer is killed while the agent waits": func(t *testing.T) {
			s := withGood(t, restoring, `
put("model", "good"); up(); hear("go"); f = open("model", "wb"); f.write(bytes(2)); f.flush(); put("result", "whole"); tell("half"); idle()`)
			s.Write("go", "")
			s.AwaitFile("half")
			s.onFirstPack(func() { s.job.Signal(syscall.SIGKILL) })
			expectText(t, s.preempt(event.Failed).Error, `what wrote "model" has failed`)
			s.next().expectTexts(files{"model": "good", "result": "whole"})
		},

		"a writer that never rests cannot be paused": func(t *testing.T) {
			s := withGood(t, restoring, `
put("table", "0" * 2000000); put("model", "1"); up(); hear("go"); put("model", "2")
child = os.fork()
if child:
	import ctypes; assert ctypes.CDLL(None).ptrace(0x4206, child, None, None) == 0 # PTRACE_SEIZE, as a debugger does
	tell("traced"); idle()
busy(); f = open("table", "r+b", buffering=0); memory = mmap.mmap(f.fileno(), 0)
for n in itertools.count(1): memory[:8] = memory[-8:] = b"%08d" % n`)
			s.Write("go", "")
			s.AwaitFile("traced")
			// A loaded machine may stop the writer for long enough by itself.
			outcome := s.Preempt().Handlers[0].Outcome
			s.next().check(`table = open("table").read(); assert open("model").read() == "2" and int(table[:8]) - int(table[-8:]) in (0, 1)`)
			if outcome.Result != event.OK {
				expectText(t, outcome.Error, `could not be taken at one moment.*is tracing it.*kept the earlier version of "table"`)
			}
		},

		"an old zip is overwritten beside the evidence": func(t *testing.T) {
			s, _ := runShort(bySignal+", until: {file: data/model}", `"optimizer.npz" was still being written`, func() stage {
				return withGood(t, "", `
import zipfile
with zipfile.ZipFile("optimizer.npz", "w") as z: z.writestr("a", "1" * 1000)
time.sleep(1); up()
while True: asked(); z = zipfile.ZipFile("optimizer.npz", "w"); z.writestr("a", "2"); z.fp.flush(); rename_in("model", "new")`)
			})
			s.next().check(`import zipfile; assert zipfile.ZipFile("optimizer.npz").read("a") == b"1" * 1000`)
		},

		"it crashed while nobody watched, and its format shows that": func(t *testing.T) {
			s := withGood(t, restoring, `
import pickle
whole = pickle.dumps(list(range(1000))); open("model.pkl", "wb").write(whole); up(); hear("go"); open("model.pkl", "wb").write(whole[:500])`)
			s.Write("go", "")
			s.job.Wait()
			expectText(t, s.preempt(event.Failed).Error, `"model.pkl" is cut short`)
			s.next().check(`import pickle; assert len(pickle.load(open("model.pkl", "rb"))) == 1000`)
		},

		"a power cut emptied it, and the upload comes before the restore": func(t *testing.T) {
			s := withGood(t, restoring, `
put("step-1", "1" * 1000); up(); hear("go"); put("step-2", ""); os.utime("step-2", (1, 1)); os.remove("step-1")`)
			s.Write("go", "")
			s.job.Wait()
			expectText(t, s.preempt(event.Failed).Error, `"step-2" is cut short`)
			s.next().check(`assert open("step-1").read() == "1" * 1000 and not os.path.exists("step-2")`)
		},

		"its traceback goes to a log beside it": func(t *testing.T) {
			s := withGood(t, restoring, `
os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2); print("started", file=sys.stderr)
put("step-1", "1" * 1000); up(); hear("go")
with open("step-2", "wb") as f: f.write(bytes(400)); f.flush(); put("result", "whole"); tell("half"); hear("sending"); 1 / 0`)
			s.Write("go", "")
			s.AwaitFile("half")
			s.onFirstPack(func() { s.Write("sending", "") })
			expectText(t, s.preempt(event.Failed).Error, `what wrote "step-2" has failed`)
			s.next().check(`assert sorted(os.listdir()) == ["log", "result", "step-1"]`)
		},

		"a wrapper hides the crash": func(t *testing.T) {
			s := withGood(t, bySignal+", until: {exit: true}", `
put("model", "good"); up(); asked()
if os.fork(): os.wait(); sys.exit(0)
f = open("model", "wb"); f.write(bytes(2)); f.flush(); put("result", "whole"); hear("sending"); os._exit(1)`)
			s.onFirstPack(func() { s.Write("sending", "") })
			expectText(t, s.preempt(event.Failed).Error, `what wrote "model" has failed`)
			s.next().expectTexts(files{"model": "good", "result": "whole"})
		},

		"another rank finishes its shard of a save that failed": func(t *testing.T) {
			s := withGood(t, bySignal+", until: {exit: true}", `put("shard-0", "good"); put("shard-1", "good"); up(); asked(); put("shard-0", "ha"); os._exit(1)`)
			s.preempt(event.Failed)
			s.write(files{"shard-1": "next"})
			s.configure("", restoring)
			s.preempt(event.Unconfirmed)
			s.next().expectTexts(files{"shard-0": "good", "shard-1": "good"})
		},

		"a result is a child's stdout": func(t *testing.T) {
			s, _ := runShort(bySignal+", until: {command: test -e half}", `left out "2.txt"`, func() stage {
				s := withGood(t, "", `
put("1.txt", "whole\n"); up(); hear("go"); asked()
subprocess.run("echo half; touch ../half; exec sleep 600", shell=True, stdout=open("2.txt", "w"))`)
				s.Write("go", "")
				return s
			})
			s.next().expectTexts(files{"1.txt": "whole\n"})
		},

		"its folder holds a marker": func(t *testing.T) {
			s, _ := runShort(restoring, `left out "step-2", "latest"`, func() stage {
				return newStage(t, "", `put("step-1/model", "good"); put("step-2/.incomplete", ""); put("step-2/model", "ha"); os.symlink("step-2/model", "latest"); up()`)
			})
			s.next().expectTexts(files{"step-1/model": "good"})
		},

		"with no upload, a second file stays half written": func(t *testing.T) {
			_, outcome := runShort("signal: USR1, process: {pidfile: pid}, until: {file: data/model}", "optimizer was still being written", func() stage {
				return newStage(t, "", `
up()
while True: asked(); f = open("optimizer", "w"); f.write("ha"); f.flush(); rename_in("model", "new")`)
			})
			if outcome.Result != event.Failed {
				t.Errorf("%+v", outcome)
			}
		},
	})
}
