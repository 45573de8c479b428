package action_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/proc"
	"spot-agent/internal/testutil/needs"
	"spot-agent/internal/turns"
)

func (r *trial) needs(program string) {
	needs.Program(r, program)
}

// python writes a script that runs setup, puts its PID in the file $PID and idles.
func (r *trial) python(name, setup string) {
	r.needs("python3")
	r.write(name, "import os, signal, time\ndef save(*_): open('out', 'w').close()\n"+setup+
		"\nwith open(os.environ['PID'], 'w') as f: f.write(str(os.getpid()))\nwhile True: time.sleep(0.01)\n")
}

const pythonSaves = "signal.signal(signal.SIGUSR1, save)"

// unharmed checks that no signal has ended the process, or waits to.
func (r *trial) unharmed(p proc.Process, sig syscall.Signal) {
	r.Helper()
	if p.HasPending(sig) || p.Dying() || p.Exited() {
		r.Errorf("%s got the signal", p)
	}
}

func (r *trial) hold(p proc.Process) {
	r.must(p.Signal(syscall.SIGSTOP))
	r.eventually("it to stop", p.Stopped)
}

func TestAPeriodicRunSendsNoSignalThatWouldKill(t *testing.T) {
	const blocks = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])"
	for name, c := range map[string]struct {
		setup   string
		sig     syscall.Signal
		refusal string
	}{
		"still starting":      {"", syscall.SIGUSR1, "has no handler"},
		"it would stop":       {"", syscall.SIGTSTP, "has no handler"},
		"SIGKILL":             {pythonSaves, syscall.SIGKILL, "cannot catch"},
		"blocked at start-up": {blocks, syscall.SIGUSR1, "has no handler"},
		"KeyboardInterrupt":   {"", syscall.SIGINT, "only to exit"},
		"its own handler":     {pythonSaves, syscall.SIGUSR1, ""},
		"its own for SIGTERM": {"signal.signal(signal.SIGTERM, save)", syscall.SIGTERM, ""},
		"a thread that waits": {blocks + "\nimport threading\nthreading.Thread(target=lambda: save(signal.sigwait([signal.SIGUSR1]))).start()", syscall.SIGUSR1, ""},
		"it waits for another": {blocks + "\nimport threading\nthreading.Thread(target=lambda: signal.sigwait([signal.SIGUSR1])).start()",
			syscall.SIGUSR2, "has no handler"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.python("job.py", c.setup)
			job := r.workload("PID=job.pid exec python3 job.py")
			r.turn.Reason = event.Periodic
			// optional must not make a job that never saves look absent.
			r.start(fmt.Sprintf("type: checkpoint, optional: true, signal: %d, process: {pidfile: job.pid}, until: {file: out}", c.sig))
			if c.refusal == "" {
				r.ends(event.OK, "out was written")
			} else {
				r.ends(event.Failed, c.refusal)
			}
			if r.unharmed(job, c.sig); job.Stopped() {
				t.Error("it was stopped")
			}
		})
	}
}

func TestAPeriodicRunAsksAllRanksOrNone(t *testing.T) {
	r := newTrial(t)
	r.python("job.py", "if os.environ['PID'] == 'ready': "+pythonSaves)
	r.workload("for rank in ready starting; do PID=$rank python3 " + r.path("job.py") + " & done")
	ready, starting := r.awaitPID("ready"), r.awaitPID("starting")
	r.turn.Reason = event.Periodic
	r.start("type: checkpoint, signal: USR1, process: {match: '$DIR/job'}, until: {file: out}")
	r.ends(event.Failed, starting.String()+" has no handler")
	r.unharmed(starting, syscall.SIGUSR1)
	if r.unharmed(ready, syscall.SIGUSR1); !isGone(r.path("out")) {
		t.Error("one rank was asked")
	}
}

func TestALookAlikeIsLeftAloneAndNamed(t *testing.T) {
	for name, c := range map[string]struct {
		signal, handler, until string
		reason                 event.Reason
	}{
		"in an event":                  {"USR1", pythonSaves, "{file: out}", event.Preemption},
		"between events":               {"USR1", pythonSaves, "{file: out}", event.Periodic},
		"its exit is not awaited":      {"TERM", "signal.signal(signal.SIGTERM, lambda *_: os._exit(0))", "{exit: true}", event.Preemption},
		"its runtime catches it first": {"INT", "signal.signal(signal.SIGINT, save)", "{file: out}", event.Preemption},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.python("train.py", c.handler)
			r.python("lint.py", "signal.signal(signal.SIGINT, signal.default_int_handler)")
			r.workload("PID=train python3 " + r.path("train.py") + " & PID=lint python3 lint.py " + r.path("train.py") + " &")
			r.awaitPID("train")
			lint := r.awaitPID("lint")
			keys := "type: checkpoint, signal: " + c.signal + `, process: {match: '^\S*python.* $DIR/train\.py( |$)'}, until: ` + c.until
			r.diagnoses(keys, finding.Warn, lint.String())
			r.turn.Reason = c.reason
			r.start(keys)
			result := event.OK
			if !strings.Contains(c.until, "file") {
				result = event.Unconfirmed // the one that was left alone may have been the job
			}
			r.ends(result, "left alone as not the job: "+lint.String())
			r.unharmed(lint, syscall.SIGUSR1)
		})
	}
}

func TestASearchThatFindsOnlyWhatWouldDie(t *testing.T) {
	const blocks = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); "
	for name, c := range map[string]struct {
		setup, then, keys string
		result            event.Result
		text              string
	}{
		"spares it":          {"", "signal.pause()", "type: checkpoint, signal: USR1, until: {file: out}", event.Failed, "SIGUSR1 was not sent"},
		"spares it SIGTERM":  {"", "signal.pause()", "type: checkpoint, signal: TERM, until: {file: out}", event.Failed, "SIGTERM was not sent"},
		"but asks it to end": {"", "signal.pause()", "type: checkpoint, signal: TERM, until: {exit: true}", event.Failed, "died of SIGTERM"},
		"but drains it":      {"", "signal.pause()", "type: drain, signal: USR1, until: {exit: true}", event.OK, ""},
		"but asks a sigwait": {blocks, "save(signal.sigwait([signal.SIGUSR1])); signal.pause()", "type: checkpoint, signal: USR1, until: {file: out}", event.OK, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.python("lint.py", c.setup+"os.write(os.open('job.pid', os.O_CREAT|os.O_WRONLY, 0o644), b'%d' % os.getpid()); "+c.then)
			lint := r.workload("exec python3 lint.py $PWD/train.py")
			r.eventually("it to sleep", func() bool {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", lint.PID))
				return strings.Contains(string(status), "sleeping")
			})
			r.start(c.keys + ", process: {match: '$DIR/train'}")
			if r.ends(c.result, c.text); strings.Contains(c.text, "not sent") {
				r.unharmed(lint, syscall.SIGUSR1)
			}
		})
	}
}

func TestAJobThatOutlivedItsSignalGetsItBetweenEvents(t *testing.T) {
	r := newTrial(t)
	r.python("job.py", "signal.signal(signal.SIGINT, save)")
	r.workload("PID=job.pid exec python3 job.py")
	run := func(reason event.Reason, result event.Result, text string) {
		r.newTurn(&notebook{})
		r.turn.Reason, r.turn.Rehearsal = reason, reason != event.Periodic
		r.start("type: checkpoint, signal: INT, process: {pidfile: job.pid}, until: {file: out}")
		r.ends(result, text)
	}
	run(event.Periodic, event.Failed, "spot-agent rehearse")
	run(event.Preemption, event.OK, "")
	run(event.Periodic, event.OK, "")

	r.must(os.Remove(r.path("job.pid")))
	r.workload("PID=job.pid exec python3 job.py")
	run(event.Periodic, event.Failed, "spot-agent rehearse")
}

func TestAFileThatMayBeOldIsNoProof(t *testing.T) {
	start := func(r *trial) {
		// The list of old files was not to be had, and this one bears a later date.
		r.write("out", "old")
		r.must(os.Chtimes(r.path("out"), time.Time{}, time.Now().Add(time.Hour)))
		since := time.Now()
		r.turn.Remember(turns.BaselineMemo, fmt.Sprintf(`{"files": {"since": %q}}`, since.Format(time.RFC3339Nano)))
		time.Sleep(50 * time.Millisecond) // file times lag
		r.must(os.Chmod(r.path("out"), 0o600))
		r.turn.Restarted = true
		r.start("type: checkpoint, until: {file: out}")
	}
	t.Run("and the real one is awaited", func(t *testing.T) {
		r := newTrial(t)
		start(r)
		r.stillWaits("may be older than the ask")
		r.write("out", "new")
		r.ends(event.OK, "out was written")
	})
	t.Run("when the time is up", func(t *testing.T) {
		r := newTrial(t)
		r.turn.Deadline = time.Now
		start(r)
		r.ends(event.Unconfirmed, "may be older than the ask")
	})
}

func TestAPartOfTheJobThatCannotHearIsNoLookAlike(t *testing.T) {
	for name, jobs := range map[string]string{
		"a rank":                      "PID=hears python3 train.py $ID & PID=deaf python3 ./train.py $ID --other &",
		"a rank with its own script":  "RANK=0 PID=hears python3 train.py $ID & RANK=1 PID=deaf python3 serve.py $ID &",
		"the job beside a look-alike": "PID=hears python3 serve.py $ID.py & PID=deaf python3 $ID.py &",
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			id := filepath.Base(r.dir)
			for _, script := range []string{"train.py", "serve.py", id + ".py"} {
				r.python(script, "if os.environ['PID'] == 'hears': "+pythonSaves)
			}
			r.workload("ID=" + id + "; " + jobs)
			r.awaitPID("hears")
			deaf := r.awaitPID("deaf")
			r.start("type: checkpoint, signal: USR1, process: {match: " + id + "}, until: {file: out}")
			r.eventually("the result", func() bool { return len(r.outcome) > 0 })
			// Some kernels do not tell the status of a process that its parent has reaped.
			if outcome := <-r.outcome; !slices.Contains([]event.Result{event.Failed, event.Unconfirmed}, outcome.Result) || !strings.Contains(outcome.Error, deaf.String()) {
				t.Errorf("it ended %+v", outcome)
			}
		})
	}
}

func TestAStoppedJob(t *testing.T) {
	// The job saves only with the help of its worker.
	start := func(r *trial) (job, worker proc.Process) {
		job = r.workload(`mkfifo work idle; sh -c 'echo $$ >worker; read _ <work; echo 1 >out; read _ <idle' &
			trap 'echo >work' USR1 TSTP; echo $$ >job.pid; while :; do wait; done`)
		worker = r.awaitPID("worker")
		r.hold(worker)
		r.hold(job)
		return job, worker
	}
	t.Run("is continued with its workers", func(t *testing.T) {
		r := newTrial(t)
		job, _ := start(r)
		r.start(askToSave + "until: {file: out}")
		if r.ends(event.OK, ""); job.Stopped() {
			t.Error("it is stopped")
		}
	})
	t.Run("is stopped again after a rehearsal", func(t *testing.T) {
		r := newTrial(t)
		job, worker := start(r)
		r.turn.Rehearsal = true
		r.start(askToSave + "until: {file: out}")
		r.ends(event.OK, "")
		r.eventually("both to stop", func() bool { return job.Stopped() && worker.Stopped() })
	})
	t.Run("is left alone between events", func(t *testing.T) {
		r := newTrial(t)
		job, worker := start(r)
		r.turn.Reason = event.Periodic
		r.start(askToSave + "until: {file: out}")
		r.ends(event.Failed, "is stopped")
		if r.unharmed(job, syscall.SIGUSR1); !job.Stopped() || !worker.Stopped() {
			t.Error("it was continued")
		}
	})
	t.Run("hears a signal that SIGCONT would discard", func(t *testing.T) {
		r := newTrial(t)
		start(r)
		r.start("type: checkpoint, signal: TSTP, process: {pidfile: job.pid}, until: {file: out}")
		r.ends(event.OK, "")
	})
}
