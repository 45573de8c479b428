package action_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/plugin"
	"spot-agent/internal/proc"
)

// countsAsks is a job whose saves the test writes for it.
const countsAsks = `trap 'printf x >>asks' USR1 TERM; trap 'exit 0' USR2`

func (r *trial) awaitAsks(asks string) {
	r.Helper()
	r.eventually("the asks "+asks, func() bool { return r.read("asks") == asks })
}

func (r *trial) save(content string) {
	r.write(".new", content)
	r.must(os.Rename(r.path(".new"), r.path("out")))
}

// unanswered leaves a handler with one ask that was cut before its answer.
func (r *trial) unanswered() (*plugin.Spec, proc.Process) {
	job, spec := r.workload(countsAsks), r.load(signalSaver+"until: {file: out}")
	r.run(spec)
	r.awaitAsks("x")
	r.cut()
	<-r.outcome
	r.newTurn(&notebook{})
	return spec, job
}

func TestTheAnswerToAnEarlierAskIsNotTheAnswer(t *testing.T) {
	t.Run("so the job is asked again", func(t *testing.T) {
		r := newTrial(t)
		spec, _ := r.unanswered()
		r.run(spec)
		r.awaitAsks("xx")
		r.save("for the timer")
		r.awaitAsks("xxx")
		r.stillWaits("")
		r.save("for the notice")
		r.ends(event.OK, "out was written")

		// Nothing is open now, whether the job merged two asks or lost one.
		r.newTurn(&notebook{})
		r.run(spec)
		r.awaitAsks("xxxx")
		r.save("for the next ask")
		r.ends(event.OK, "")
		r.want("asks", r.read("asks"), "xxxx")
	})
	t.Run("also after a reload", func(t *testing.T) {
		r := newTrial(t)
		old, _ := r.unanswered()
		spec := r.load(signalSaver + "until: {file: out}")
		spec.Overtake(old)
		hurry := r.cutComesForward()
		r.run(spec)
		r.awaitAsks("xx")
		r.save("for the timer")
		r.awaitAsks("xxx")
		hurry()
		r.ends(event.Unconfirmed, "may be its answer to an earlier ask")
		if r.wantFlags(true, false); len(r.hooks().evidence.Files) != 1 {
			t.Errorf("it has the files %q", r.hooks().evidence.Files)
		}
	})
	t.Run("and a save that would not fit is not asked for", func(t *testing.T) {
		r := newTrial(t)
		spec, job := r.unanswered()
		hurry := r.cutComesForward()
		r.run(spec)
		r.awaitAsks("xx")
		hurry()
		r.save("for the timer")
		r.ends(event.Unconfirmed, "no later one was whole in time")
		r.unharmed(job, syscall.SIGUSR1)
		r.want("asks", r.read("asks"), "xx")
	})
	t.Run("unless the job then exits well", func(t *testing.T) {
		r := newTrial(t)
		spec, job := r.unanswered()
		r.run(spec)
		r.awaitAsks("xx")
		r.save("the last")
		r.awaitAsks("xxx")
		r.must(job.Signal(syscall.SIGUSR2))
		r.ends(event.OK, "out was written")
	})
	t.Run("unless that was another job's", func(t *testing.T) {
		r := newTrial(t)
		spec, _ := r.unanswered()
		r.must(os.Remove(r.path("job.pid")))
		r.workload(countsAsks)
		r.run(spec)
		r.awaitAsks("xx")
		r.save("for the notice")
		r.ends(event.OK, "")
	})
}

func TestASaveThatWasUnderWayIsNotTheAnswer(t *testing.T) {
	// begin returns the function that ends the job's own save.
	begin := func(r *trial, keys string) (proc.Process, func()) {
		job := r.workload(countsAsks)
		file, err := os.Create(r.path("out"))
		r.must(err)
		_, err = file.WriteString("the job's own")
		r.must(err)
		r.start(keys)
		r.stillWaits("out is still being written")
		return job, func() {
			_, err = file.WriteString(" save")
			r.must(errors.Join(err, file.Close()))
		}
	}
	t.Run("so the next is awaited", func(t *testing.T) {
		r := newTrial(t)
		_, finish := begin(r, signalSaver+"until: {file: out}")
		r.awaitAsks("x")
		finish()
		r.awaitAsks("xx")
		r.save("the save that was asked for")
		r.ends(event.OK, "")
	})
	t.Run("but a second SIGTERM is not sent", func(t *testing.T) {
		r := newTrial(t)
		job, finish := begin(r, "type: saver, signal: TERM, process: {pidfile: job.pid}, until: {file: out}")
		finish()
		r.stillWaits("already under way at the ask")
		r.must(job.Signal(syscall.SIGUSR2))
		r.ends(event.OK, "out was written")
		r.want("asks", r.read("asks"), "x")
	})
	t.Run("unless nothing was asked", func(t *testing.T) {
		r := newTrial(t)
		_, finish := begin(r, "type: saver, until: {file: out}")
		finish()
		r.ends(event.OK, "")
	})
}
