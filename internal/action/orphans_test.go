package action_test

import (
	"testing"

	"spot-agent/event"
)

// untilGo holds a script until the test writes the file "go".
const untilGo = "until [ -e go ]; do sleep 0.02; done"

func TestAChildThatOutlivesItsWrapperIsAwaitedAndJudged(t *testing.T) {
	const (
		// told runs the job as the wrapper's child, and passes the signal on to it.
		told    = `sh -c 'trap ". ./save.sh" USR1; echo $$ >child.pid; while :; do sleep 0.02; done' & trap "kill -USR1 $!; exit 0" USR1; until [ -s child.pid ]; do sleep 0.01; done`
		started = `trap 'sh save.sh & exit 0' USR1`
		// twice leaves the child with another parent before the wrapper exits.
		twice = `trap '(sh save.sh &); exit 0' USR1`
		opens = "exec 3>out; echo half >&3; " + untilGo + "; "
	)
	for name, c := range map[string]struct {
		wrapper, save, until, waits string
		result                      event.Result
		text                        string
	}{
		"told, and saves":        {told, opens + "exit 0", "exit: true", "is still writing", event.OK, ""},
		"told, and fails":        {told, opens + "exit 1", "exit: true", "is still writing", event.Failed, "status 1"},
		"told, and takes time":   {told, untilGo + "; exit 1", "exit: true", "may still be saving", event.Failed, "status 1"},
		"started, and saves":     {started, untilGo + "; echo 1 >out", "exit: true", "may still be saving", event.OK, ""},
		"started, and is killed": {started, opens + "kill -KILL $$", "exit: true", "is still writing", event.Failed, "died of SIGKILL"},
		"forked twice":           {twice, untilGo + "; exit 1", "exit: true", "may still be saving", event.Failed, "status 1"},
		"fails after its file":   {started, opens + "exec 3>&-; sleep 0.3; exit 1", "file: out", "still being written", event.Failed, "status 1"},
		"writes its file late":   {started, untilGo + "; echo 1 >out", "file: out", "no file matches", event.OK, "out was written"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.write("save.sh", c.save)
			wrapper := r.workload(c.wrapper)
			r.start(signalSaver + "until: {" + c.until + "}")
			r.eventually("the wrapper to exit", wrapper.Exited)
			r.stillWaits(c.waits)
			r.write("go", "")
			r.ends(c.result, c.text)
			r.wantFlags(false, c.result == event.Failed)
		})
	}
}

func TestWhatAJobLeavesBehindIsNoPartOfItsSave(t *testing.T) {
	const saves = "trap 'echo 1 >out; exit 0' USR1"
	for name, workload := range map[string]string{
		"a sleep":             "sleep 1000 & " + saves,
		"a sleep of the trap": "trap 'echo 1 >out; sleep 1000 & exit 0' USR1",
		"a tee":               "mkfifo log; tee job.log <log >/dev/null & exec 3<>log; sleep 1000 & " + saves,
		"a daemon that logs":  "(while :; do echo alive; sleep 0.05; done) >daemon.log & until [ -s daemon.log ]; do sleep 0.01; done; " + saves,
		"a dismissed helper":  `sh -c 'trap "sleep 0.1; trap - TERM; kill $$" TERM; while :; do sleep 0.02; done' & trap "echo 1 >out; kill $!; exit 0" USR1`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.workload(workload)
			r.start(signalSaver + "until: {file: out, exit: true}")
			r.ends(event.OK, "")
		})
	}
}

func TestPythonsWorkersAreNoPartOfItsSave(t *testing.T) {
	r := newTrial(t)
	r.python("job.py", `import multiprocessing, multiprocessing.resource_tracker as tracker
def leave(*_): save(); os._exit(0)
signal.signal(signal.SIGUSR1, leave)
def work(parent, then):
    while os.getppid() == parent: time.sleep(0.05)
    then()
tracker.ensure_running()
for then in (lambda: os._exit(1), lambda: os.kill(os.getpid(), signal.SIGKILL), signal.pause):
    multiprocessing.get_context('fork').Process(target=work, args=(os.getpid(), then)).start()`)
	r.workload("PID=job.pid exec python3 job.py")
	r.start(signalSaver + "until: {exit: true}")
	r.ends(event.OK, "")
}

func TestAChildThatNeverEndsLeavesTimeToUpload(t *testing.T) {
	r := newTrial(t)
	r.workload(`trap '(` + untilGo + `) & exit 0' USR1`)
	hurry := r.cutComesForward()
	r.start(signalSaver + "until: {exit: true}")
	r.stillWaits("may still be saving")
	hurry()
	r.ends(event.Unconfirmed, "may still be saving")
	r.wantFlags(false, false)
}

func TestACommandThatSavesInTheBackground(t *testing.T) {
	for name, c := range map[string]struct {
		start, end string
		result     event.Result
	}{
		"and succeeds":           {"", "exit 0", event.OK},
		"and fails":              {"", "exit 1", event.Failed},
		"in a session of theirs": {"setsid", "exit 1", event.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.write("save.sh", "exec 3>data/out; echo $$ >child.pid; until [ -e go ]; do echo more >&3; sleep 0.02; done; "+c.end)
			r.write("data/old", "")
			r.start("type: saver, folder: data, dir: ., command: '" + c.start + " sh save.sh & until [ -s child.pid ]; do sleep 0.01; done'")
			r.awaitPID("child.pid")
			r.stillWaits("is still writing")
			r.write("go", "")
			r.ends(c.result, "")
		})
	}
	t.Run("but not one that starts a service", func(t *testing.T) {
		r := newTrial(t)
		r.write("service.sh", "echo $$ >service.pid; while :; do echo alive; sleep 0.05; done")
		r.start("type: saver, folder: data, dir: ., command: 'setsid sh service.sh >service.log &'")
		service := r.awaitPID("service.pid")
		if r.ends(event.OK, ""); service.Exited() {
			t.Error("the service has ended")
		}
	})
}
