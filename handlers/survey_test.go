package handlers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spot-agent/internal/event"
	"spot-agent/internal/finding"
	"spot-agent/internal/proc"
)

func (r *trial) needs(program string) {
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		r.Skip("needs " + program)
	}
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
			r.ends(event.OK, "")
			if r.unharmed(lint, syscall.SIGUSR1); !strings.HasSuffix(r.turn.detail(), "left alone as not the job: "+lint.String()) {
				t.Errorf("the detail is %q", r.turn.detail())
			}
		})
	}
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
