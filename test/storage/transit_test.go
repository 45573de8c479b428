//go:build !race

package storage

import (
	"testing"

	"spot-agent/event"
)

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

// A task runner logs a task while the child for the next one still has the output's descriptor.
// Here the child is stopped, where on a loaded machine it waits for a core.
func TestAnOutputThatAChildHasOnlyInheritedIsFinished(t *testing.T) {
	t.Parallel()
	s := newStage(t, restoring, `
log = open("tasks.log", "a", buffering=1); up(); hear("go")
for task in itertools.count(1):
    with open(f"out-{task}", "wb") as out:
        out.write(bytes(3)); out.flush(); time.sleep(0.02)
        if (child := os.fork()) == 0: os.kill(os.getpid(), signal.SIGSTOP); os.execvp("true", ["true"])
    log.write(f"{task}\n"); tell("logged"); os.waitpid(child, os.WUNTRACED); time.sleep(0.09); os.kill(child, signal.SIGCONT); os.wait()`)
	s.Write("go", "")
	s.AwaitFile("logged")
	s.preempt(event.OK)
	s.next().check(`
tasks = open("tasks.log").read().split()
assert tasks and all(os.path.exists("out-" + task) for task in tasks), (tasks, os.listdir())`)
}

func TestAJobThatForksAWorkerForEachOutputHasAMoment(t *testing.T) {
	t.Parallel()
	s := newStage(t, restoring, `
signal.signal(signal.SIGCHLD, signal.SIG_IGN); log = open("tasks.log", "a", buffering=1)
for task in itertools.count():
    with open(f"out-{task}", "wb") as out:
        if os.fork() == 0: time.sleep(0.6); out.write(bytes(3)); out.close(); log.write(f"{task}\n"); os._exit(0)
    time.sleep(0.15); task == 10 and up()`)
	s.preempt(event.OK)
	s.next().check(`assert all(os.path.getsize("out-" + task) == 3 for task in open("tasks.log").read().split())`)
}
