//go:build !race

package storage

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

const (
	watchingDone = restoring + ", watch: data/done"
	// betweenTwoFiles ends its save only after the checkpoint's turn has come.
	betweenTwoFiles = `put("weights", "next"); tell("notice"); hear("turn"); time.sleep(3); put("metrics", "next"); put("done", "next")`
	brokenOff       = `put("weights", "torn"); tell("notice")`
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
put("status", "earlier"); save("last"); hear("go"); put("status", "later"); time.sleep(0.03);`+rest)
	daemon := s.protectAfterHook()
	daemon.AwaitLog("written with each save", `files="metrics weights"`)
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
		"the save never ends":                {brokenOff, event.Unconfirmed, files{"weights": "last", "metrics": "last", "done": "last", "status": "earlier"}},
		"a later file is written by itself":  {`put("metrics", "final"); tell("notice")`, event.OK, saveOf("last", "final", "last")},
		"only its status is newer":           {`tell("notice")`, event.OK, saveOf("last", "last", "last")},
	} {
		scenes[name] = func(t *testing.T) {
			s, daemon := newLearnedStage(t, c.rest)
			s.goOnToNotice()
			if outcome := s.preemptDaemon(daemon, c.result); c.result != event.OK {
				expectText(t, outcome.Error, "\"weights\" was overwritten, but the file of `watch` did not follow")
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
	scenes["after a cut with no notice"] = func(t *testing.T) {
		s, daemon := newLearnedStage(t, brokenOff)
		daemon.Stop(syscall.SIGKILL)
		s.goOnToNotice()
		s.job.Wait()
		s.Reboot()
		expectText(t, s.restore(0), "moved aside .*weights")
		s.expectTexts(saveOf("last", "last", "last"))

		// It could also have been the job's final write, so it stays until the job has saved again.
		kept := func() []string {
			found, _ := filepath.Glob(s.Path(".spot-agent-aside-unfinished.*/data/weights"))
			return found
		}
		first := kept()
		if len(first) != 1 {
			t.Fatalf("the restore moved aside %q", first)
		}
		for _, c := range []struct {
			work   string
			isKept bool
		}{{brokenOff, true}, {`put("done", "next"); time.sleep(0.03);` + brokenOff, false}} {
			s.python(c.work).Wait()
			s.Reboot()
			s.restore(0)
			if _, err := os.Stat(first[0]); (err == nil) != c.isKept {
				t.Errorf("after %s, the first version that was moved aside: %v", c.work, err)
			}
		}
	}
	play(t, scenes)
}
