package action_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/action"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/testutil/needs"
	"spot-agent/internal/turns"
)

const askToSave = "type: checkpoint, signal: USR1, process: {pidfile: job.pid}, "

// idleWithoutForks is a workload that never blocks a signal, as a shell does to fork.
const idleWithoutForks = "mkfifo idle; echo $$ >job.pid; read never <idle"

func TestHowAProcessEndsDecidesACheckpoint(t *testing.T) {
	for name, c := range map[string]struct {
		workload, until string
		result          event.Result
		text            string
	}{
		"saves and lives":         {`trap 'echo 1 >out' USR1`, "until: {file: out}", event.OK, "out was written and synced"},
		"saves and is a zombie":   {`trap 'echo 1 >out; exit' USR1`, "until: {file: out, exit: true}", event.OK, ""},
		"renames into place":      {`echo 0 >out; trap 'echo 1 >.new; mv .new out' USR1`, "until: {file: out}", event.OK, ""},
		"makes a new folder":      {`trap 'mkdir -p run/7; echo 1 >run/7/a.pt' USR1`, "until: {file: run/*/*.pt}", event.OK, "7/a.pt"},
		"says nothing":            {`trap : USR1`, "", event.Unconfirmed, "no `until`"},
		"dies of the signal":      {``, "until: {exit: true}", event.Failed, "died of SIGUSR1"},
		"dies, with a stale file": {`echo 0 >out`, "until: {file: out}", event.Failed, "died of SIGUSR1"},
		"dies while it writes":    {`trap 'exec 3>out; echo half >&3; kill -KILL $$' USR1`, "until: {file: out}", event.Failed, "died of SIGKILL"},
		"fails while it writes":   {`trap 'echo half >out; exit 1' USR1`, "until: {file: out, exit: true}", event.Failed, "status 1"},
		"has its own exit code":   {`trap 'exit 75' USR1`, "until: {exit: true, exit_codes: 75}", event.OK, ""},
		"exits as if killed":      {`trap 'exit 138' USR1`, "until: {exit: true}", event.Unconfirmed, "as if killed"},
		"saves and raises again":  {`trap 'echo 1 >out; trap - USR1; kill -USR1 $$' USR1`, "until: {file: out}", event.OK, ""},
		"only raises again":       {`trap 'trap - USR1; kill -USR1 $$' USR1`, "until: {file: out}", event.Failed, "died of SIGUSR1"},
		"was writing, and dies":   {`exec 3>out; trap 'echo more >&3; trap - USR1; kill -USR1 $$' USR1`, "until: {file: out}", event.Failed, "when its writer died"},
		"gone was gone before":    {`trap : USR1`, "until: {gone: lock}", event.Unconfirmed, "was gone before"},
		"removes its lock":        {`touch lock; trap 'rm lock' USR1`, "until: {gone: lock}", event.OK, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.workload(c.workload)
			r.start(askToSave + c.until)
			r.ends(c.result, c.text)
		})
	}
}

func TestADrainIsDoneHoweverItsProcessEnds(t *testing.T) {
	r := newTrial(t)
	r.workload("")
	r.start("type: drain, signal: TERM, process: {pidfile: job.pid}, until: {exit: true}")
	r.ends(event.OK, "")
}

func TestATargetThatIsNotRunning(t *testing.T) {
	for keys, result := range map[string]event.Result{"": event.Failed, "optional: yes": event.Skipped} {
		t.Run(string(result), func(t *testing.T) {
			r := newTrial(t)
			r.start(askToSave + keys)
			r.ends(result, "no pidfile")
		})
	}
}

func TestAFileConfirmsOnlyWhenItIsNewAndItsWriterIsDone(t *testing.T) {
	r := newTrial(t)
	r.write("ckpt/1.pt", "old")
	r.start("type: checkpoint, command: 'true', until: {file: ckpt/*}")
	r.stillWaits("only old or temporary files")
	file, err := os.Create(r.path("ckpt/2.pt"))
	r.must(err)
	_, err = file.WriteString("half")
	r.must(err)
	r.stillWaits("2.pt is still being written")
	time.Sleep(300 * time.Millisecond) // a pause well past the time in which a closed file settles
	r.stillWaits("2.pt is still being written")
	r.must(file.Close())
	r.ends(event.OK, "2.pt was written")
}

func TestEveryConditionMustHold(t *testing.T) {
	r := newTrial(t)
	r.write("lock", "")
	r.start("until: {gone: lock, command: 'test -e $DIR/done || { echo busy; exit 1; }'}")
	r.stillWaits("lock is still there")
	r.must(os.Remove(r.path("lock")))
	r.stillWaits("exit status 1: busy")
	r.write("done", "")
	r.ends(event.OK, "")
}

func TestConnectionsAreAwaited(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			r := newTrial(t)
			listener, err := net.Listen("tcp", address)
			if err != nil && address[0] == '[' && os.Getenv("CI") == "" {
				t.Skip("no IPv6 here")
			}
			r.must(err)
			defer listener.Close()
			client, err := net.Dial("tcp", listener.Addr().String())
			r.must(err)
			r.start(fmt.Sprintf("type: drain, until: {connections: %d}", listener.Addr().(*net.TCPAddr).Port))
			r.stillWaits("still has 1 connection")
			server, err := listener.Accept()
			r.must(errors.Join(err, client.Close()))
			r.must(server.Close())
			r.ends(event.OK, "")
		})
	}
}

func TestAPortWithoutConnections(t *testing.T) {
	t.Run("is drained if it is served", func(t *testing.T) {
		r := newTrial(t)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		r.must(err)
		defer listener.Close()
		r.start(fmt.Sprintf("type: drain, until: {connections: %d}", listener.Addr().(*net.TCPAddr).Port))
		r.ends(event.OK, "")
	})
	t.Run("shows nothing otherwise", func(t *testing.T) {
		r := newTrial(t)
		r.start("type: drain, until: {connections: 1}") // the kernel gives no test this port
		r.ends(event.Unconfirmed, "listened on port 1")
	})
}

func TestAfterARestartASignalIsNotSentAgainButItsEvidenceIsAwaited(t *testing.T) {
	for name, c := range map[string]struct {
		until  string
		lost   bool
		result event.Result
	}{
		"it was noted as sent":         {"until: {gone: lock}", false, event.OK},
		"it may have been lost":        {"until: {gone: lock}", true, event.Unconfirmed},
		"a file shows that it was not": {"until: {gone: lock, file: out}", true, event.OK},
	} {
		t.Run(name, func(t *testing.T) {
			r, memory := newTrial(t), &notebook{}
			r.workload(`touch lock; trap 'echo asked >>out' USR1`)
			r.newTurn(memory)
			r.start(askToSave + c.until)
			r.stillWaits("lock is still there")
			r.eventually("the signal", func() bool { return r.read("out") != "" })
			r.cut()
			if c.lost {
				memory.Delete(turns.AskedMemo)
			}
			r.newTurn(memory)
			r.turn.Restarted = true
			r.start(askToSave + c.until)
			r.stillWaits("lock is still there")
			r.must(os.Remove(r.path("lock")))
			r.ends(c.result, "")
			r.want("signals", r.read("out"), "asked")
		})
	}
}

func TestADeathIsNotHiddenByEvidenceThatHeldAnyway(t *testing.T) {
	r := newTrial(t)
	r.workload(`large=$(head -c 50000000 /dev/zero | tr '\0' x); ` + idleWithoutForks) // so that it takes a while to die
	r.start(askToSave + "until: {connections: 1}")
	r.ends(event.Failed, "died of SIGUSR1")
}

func TestATargetThatIsSlowToTakeItsSignalIsStillWatched(t *testing.T) {
	r := newTrial(t)
	job := r.workload(idleWithoutForks)
	// A debugger holds it, which SIGCONT does not end. Only the tracing thread can.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r.must(unix.PtraceSeize(job.PID))
	r.must(unix.PtraceInterrupt(job.PID))
	_, err := unix.Wait4(job.PID, nil, unix.WALL, nil)
	r.must(err)
	r.start(askToSave + "until: {connections: 1}")
	r.stillWaits("has not taken SIGUSR1 yet")
	time.Sleep(action.ForkTimeout + 2*action.DeathWatch)
	r.must(unix.PtraceDetach(job.PID))
	r.ends(event.Failed, "died of SIGUSR1")
}

// Such a program shows no handler, and looks like a shell in the middle of a fork.
func TestATargetThatPollsForItsSignalSaves(t *testing.T) {
	needs.Program(t, "perl")
	for name, c := range map[string]struct{ then, until string }{
		"and dies of it":     {"sigprocmask(SIG_UNBLOCK, $held)", "until: {file: out, exit: true}"},
		"and never takes it": {"unlink('poll.pl'); sleep 1000", "until: {gone: poll.pl}"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.write("poll.pl", `use POSIX;
				my ($held, $pending) = (POSIX::SigSet->new(SIGUSR1, SIGCHLD), POSIX::SigSet->new);
				sigprocmask(SIG_BLOCK, $held);
				system("echo $$ >job.pid");
				select(undef, undef, undef, 0.01), sigpending($pending) until $pending->ismember(SIGUSR1);
				system("echo 1 >out");`+c.then)
			r.workload("exec perl poll.pl")
			r.start(askToSave + c.until)
			r.ends(event.OK, "")
		})
	}
}

func TestAFileIsNotConfirmedIfItsWriterEndedWhileTheAgentWasDown(t *testing.T) {
	r, memory := newTrial(t), &notebook{}
	// The outer shell reaps the job, and with it the status.
	r.workload(`sh -c 'trap "exec 3>out; echo half >&3" USR1; echo $$ >inner.pid; while :; do sleep 0.01; done' &`)
	job := r.awaitPID("inner.pid")
	const keys = "type: checkpoint, signal: USR1, process: {pidfile: inner.pid}, until: {file: out}"
	r.newTurn(memory)
	r.start(keys)
	r.stillWaits("out is still being written")
	r.cut()
	r.must(job.Signal(syscall.SIGKILL))
	r.eventually("the job to be reaped", func() bool { return confine.IsAbsent(confine.LookUp(fmt.Sprint("/proc/", job.PID))) })
	r.newTurn(memory)
	r.turn.Restarted = true
	r.start(keys)
	r.ends(event.Unconfirmed, "may have died")
}

func TestARankThatDiesTakesNoTimeFromTheOthers(t *testing.T) {
	r := newTrial(t)
	name := filepath.Base(r.dir)
	r.workload(`cp /bin/sh ` + name + `; mkfifo idle; ./` + name + ` -c 'echo $$ >deaf.pid; read never <idle' &
		./` + name + ` -c 'trap : USR1; echo $$ >rank.pid; while :; do sleep 0.01; done' &`)
	r.awaitPID("deaf.pid")
	r.awaitPID("rank.pid")
	r.start("type: checkpoint, signal: USR1, process: {name: " + name + "}, until: {file: '*.pt', count: 2}")
	r.stillWaits("died of SIGUSR1 instead of saving, and no file")
	r.write("0.pt", "saved")
	r.stillWaits("only 1 of 2 new files")
	r.write("1.pt", "saved")
	r.ends(event.Failed, "died of SIGUSR1")
}
