//go:build !race

package storage

import (
	"os"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

const (
	watchingDone = restoring + ", watch: data/done"
	// betweenTwoFiles ends its save only after the checkpoint's turn has come.
	betweenTwoFiles = `put("weights", "next"); tell("notice"); hear("turn"); time.sleep(2); put("metrics", "next"); put("done", "next")`
	brokenOff       = `put("weights", "torn"); tell("notice")`
	mayMix          = "\"weights\" was overwritten, but the file of `watch` did not follow, so the checkpoint may mix two saves"
)

// protectAfterHook puts the checkpoint's turn well after the notice, which ends the daemon's looks at the folder.
func (v vm) protectAfterHook() *harness.Process {
	v.Configure("budget: 10m\nhandlers:\n- {name: first, type: hook, command: 'sleep 0.5; touch " + v.Path("turn") + "'}\n" +
		"- {name: job, type: checkpoint, after: [first], path: data, " + watchingDone + "}")
	return v.Daemon("--once", "--json")
}

// newLearnedStage has a job that saves in place, and a daemon that has learned its files and uploaded the save
// "last". The job does the rest once it is told to go.
func newLearnedStage(t *testing.T, rest string) (stage, *harness.Process) {
	s := newStage(t, restoring, `
def save(step): put("weights", step); time.sleep(0.03); put("metrics", step); time.sleep(0.03); put("done", step)
up()
for step in itertools.count():
	save(str(step))
	for tick in range(8): time.sleep(0.25); put("status", f"{step}.{tick}")
	if os.path.exists("../enough"): break
save("last"); hear("go"); put("status", "later"); time.sleep(0.03);`+rest)
	daemon := s.protectAfterHook()
	daemon.AwaitLog(`files="metrics weights"`)
	s.Write("enough", "")
	harness.Eventually(t, "the last save", func() bool { return s.Read("data/done") == "last" })
	s.Run(0, "save")
	return s, daemon
}

func (v vm) goOnToNotice() {
	v.Write("go", "")
	v.AwaitFile("notice")
}

func (v vm) preemptDaemon(daemon *harness.Process, want event.Result) event.Outcome {
	v.t.Helper()
	v.Metadata.Preempt()
	report := daemon.Report()
	harness.WantResults(v.t, report, "first=ok job="+string(want))
	return report.Handlers[1].Outcome
}

func saveOf(weights, metrics, done string) files {
	return files{"weights": weights, "metrics": metrics, "done": done, "status": "later"}
}

func TestSmallFilesThatEarlierSavesWroteTogetherAreOfOneAge(t *testing.T) {
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		rest   string
		result event.Result
		want   files
	}{
		"the notice falls between two files": {betweenTwoFiles, event.OK, saveOf("next", "next", "next")},
		"the save never ends":                {brokenOff, event.Unconfirmed, saveOf("torn", "last", "last")},
		"a later file is written by itself":  {`put("metrics", "final"); tell("notice")`, event.OK, saveOf("last", "final", "last")},
		"the first is written as it was":     {`put("weights", "last"); tell("notice")`, event.OK, saveOf("last", "last", "last")},
		"only its status is newer":           {`tell("notice")`, event.OK, saveOf("last", "last", "last")},
	} {
		scenes[name] = func(t *testing.T) {
			s, daemon := newLearnedStage(t, c.rest)
			s.goOnToNotice()
			if outcome := s.preemptDaemon(daemon, c.result); c.result != event.OK {
				expectText(t, outcome.Error, mayMix)
			}
			s.job.Wait()
			s.Reboot()
			s.restore(0)
			for _, v := range []vm{s.vm, s.next()} {
				v.expectTexts(c.want)
			}
		}
	}
	scenes["after a rehearsal and a reload"] = func(t *testing.T) {
		s, daemon := newLearnedStage(t, betweenTwoFiles)
		s.Run(0, "rehearse", "--yes")
		harness.Must(t, os.Remove(s.Path("turn")))
		daemon.Signal(syscall.SIGHUP)
		daemon.AwaitLog("msg=reloaded")
		s.goOnToNotice()
		s.preemptDaemon(daemon, event.OK)
		s.next().expectTexts(saveOf("next", "next", "next"))
	}
	scenes["in the first save on the next VM"] = func(t *testing.T) {
		s, daemon := newLearnedStage(t, `tell("notice")`)
		s.goOnToNotice()
		s.preemptDaemon(daemon, event.OK)
		second := s.next()
		daemon = second.protectAfterHook()
		second.python(betweenTwoFiles)
		second.AwaitFile("notice")
		second.preemptDaemon(daemon, event.OK)
		s.next().expectTexts(saveOf("next", "next", "next"))
	}
	scenes["the upload commits more than once"] = func(t *testing.T) {
		s, daemon := newLearnedStage(t, brokenOff+`; idle()`)
		daemon.Stop(syscall.SIGKILL)
		s.goOnToNotice()
		// The job never confirms, so a commit comes half way through the handler's time, and another at its end.
		s.configure("", watchingDone+", signal: USR1, process: {pidfile: pid}, timeout: 26")
		expectText(t, s.Preempt().Handlers[0].Error, "may mix two saves")
		s.Reboot()
		s.configure("", watchingDone)
		expectText(t, s.save(1), mayMix)
	}
	scenes["the job confirms a save that leaves the watched file alone"] = func(t *testing.T) {
		s, daemon := newLearnedStage(t, `tell("notice"); asked(); put("weights", "asked"); put("metrics", "asked")`)
		s.goOnToNotice()
		daemon.Stop(syscall.SIGKILL)
		s.configure("", watchingDone+", signal: USR1, process: {pidfile: pid}, until: {exit: true}")
		s.preempt(event.OK)
		s.next().expectTexts(saveOf("asked", "asked", "last"))
	}
	play(t, scenes)
}

func TestASaveThatMayHaveBrokenOffIsKeptAndNotOKUntilTheWatchedFileFollows(t *testing.T) {
	t.Parallel()
	s, daemon := newLearnedStage(t, brokenOff)
	daemon.Stop(syscall.SIGKILL)
	s.goOnToNotice()
	s.job.Wait()
	s.Reboot()
	s.restore(0)
	s.configure("", watchingDone+", keep: 1")
	for range 2 {
		expectText(t, s.save(1), mayMix)
	}
	s.expectTexts(saveOf("torn", "last", "last"))

	// The next VM breaks off at the same place. The last whole save outlasts both.
	next := newVM(t, s.server, watchingDone+", keep: 1")
	expectText(t, next.restore(0), "may mix two saves")
	expectText(t, next.save(1), mayMix)
	next.write(files{"weights": "torn again"})
	expectText(t, next.save(1), mayMix)
	expectText(t, next.restore(0, "--list"), `2 checkpoints`, `latest, may mix two saves\n.*earlier\n`)

	harness.Must(t, os.Chtimes(next.Path("data/done"), time.Time{}, time.Now()))
	next.save(0)
	expectText(t, next.restore(0, "--list"), `latest\n`)
}
