package jobs

import (
	"os"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/job"
	"spot-agent/internal/keeper"
	"spot-agent/internal/proc"
	"spot-agent/test/internal/harness"
)

const (
	// saver saves and exits with 0 when it is asked.
	saver = "run: [" + python + ", saver.py, $GATES, exit], signal: SIGUSR1, until: {file: $WORK/save-*.json, exit: true}"
	// uploaded has `on_exit` note what the store has by then.
	uploaded = ", upload: $STORE, on_exit: 'echo $SPOT_JOB_STATUS >>$GATES/exits'"
)

func TestAFinishedJobIsUploadedAndNeverRunAgain(t *testing.T) {
	w := newWorld(t, "run: 'echo ran >>$GATES/runs; echo result >out.txt', upload: $STORE, "+
		"on_exit: '"+harness.Binary()+" restore --from $STORE --to $GATES/seen >/dev/null; echo $SPOT_JOB_STATUS $(cat $GATES/seen/out.txt) >>$GATES/exits'")
	first := w.newVM()
	first.Run(0, "job", "exec", "sim")
	harness.WantText(t, first.Run(0, "job", "exec", "SIM").Stdout.String(), "job sim has already finished")
	w.loseDisk()
	harness.WantText(t, first.Run(0, "job", "exec", "sim").Stdout.String(), "job sim has already finished")
	second := w.newVM()
	harness.WantText(t, second.Run(0, "job", "exec", "sim").Stdout.String(), "already finished", `on VM "vm-1"`)
	want(t, "the second VM's state", second.status().Phase, job.Finished)
	want(t, "the result on the second VM", w.Read("work/out.txt"), "result")
	want(t, "the runs", w.Read("gates/runs"), "ran")
	want(t, "what on_exit saw", w.Read("gates/exits"), "0 result")

	second.Run(0, "job", "exec", "sim", "--again")
	want(t, "the runs after --again", w.Read("gates/runs"), "ran\nran")
}

func TestRetriesCoverFailuresAndThenTheJobHasFailed(t *testing.T) {
	w := newWorld(t, `run: [sh, -c, 'echo $SPOT_RESTARTS $1 >>$GATES/runs; exit 7', sh, '${SPOT_RESTARTS}'], retries: 2`+uploaded)
	v := w.newVM()
	harness.WantText(t, v.Run(7, "job", "exec", "sim").Stderr.String(), "retry 1 of 2 comes after 1s", "retry 2 of 2 comes after 2s")
	harness.WantText(t, v.Run(0, "job", "exec", "sim").Stdout.String(), "already finished", "status 7")
	want(t, "the runs", w.Read("gates/runs"), "0 0\n1 1\n2 2")
	want(t, "on_exit", w.Read("gates/exits"), "7")
	want(t, "the state", v.status().Phase, job.Failed)
}

// finishWithNoStore leaves a VM that was cut after the job's end, and a store that is back.
func finishWithNoStore(w *world) *vm {
	v := w.newVM()
	v.exec()
	harness.Must(w.t, os.Rename(w.Path("store"), w.Path("away")))
	w.Write("store", "no folder")
	w.allow(lastStep)
	v.keeper.AwaitLog("the job's result is not saved")
	v.cut()
	want(w.t, "on_exit before the upload", w.Read("gates/exits"), "")
	harness.Must(w.t, os.Remove(w.Path("store")))
	harness.Must(w.t, os.Rename(w.Path("away"), w.Path("store")))
	return v
}

func TestAResultThatWasNotUploadedIsAtTheNextBoot(t *testing.T) {
	t.Parallel()
	for name, isMoved := range map[string]bool{"the same VM": false, "its disk on another VM": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, saver+uploaded)
			v := finishWithNoStore(w)
			if isMoved {
				v = w.newVM()
			}
			want(t, "the job's output", v.Run(0, "job", "exec", "sim").Stdout.String(), "")
			want(t, "on_exit", w.Read("gates/exits"), "0")
			want(t, "the result", w.fetch("out.txt"), everyStepOnce)
		})
	}
}

func TestAResultIsUploadedWholeThoughItLooksUnfinished(t *testing.T) {
	w := newWorld(t, "run: 'mkdir step-1 step-2; echo >step-1/done; echo last >step-2/weights', watch: $WORK/step-*/done, upload: $STORE")
	w.newVM().Run(0, "job", "exec", "sim")
	want(t, "the folder with no marker", w.fetch("step-2/weights"), "last")
}

func TestAJobDoesNotStartWhenItsRestoreHasFailed(t *testing.T) {
	w := newWorld(t, saver+uploaded)
	first := w.newVM()
	first.exec()
	w.workTo(2)
	first.preempt(event.OK)
	first.cut()
	w.loseDisk()
	w.copyPrograms()
	harness.Must(t, os.RemoveAll(w.Path("store/packs")))

	second := w.newVM()
	p := second.Run(keeper.ExitTryAgain, "job", "exec", "sim")
	harness.WantText(t, p.Stderr.String(), "not started, since its restore failed")
	want(t, "the job's output", p.Stdout.String(), "")
	want(t, "the state", second.status().Phase, job.Refused)
	harness.WantText(t, second.Run(1, "doctor").Stdout.String(), "its restore failed")
}

func TestNothingOfAJobOutlivesItOrItsKeeper(t *testing.T) {
	w := newWorld(t, "run: 'setsid sleep 1000 & echo $! >$GATES/pid; until [ -e $GATES/1 ]; do sleep 0.01; done'")
	for _, end := range []func(*vm){(*vm).cut, (*vm).finish} {
		v := w.newVM()
		v.exec()
		w.AwaitText("gates/pid")
		left, err := proc.FromPidfile(w.Path("gates/pid"))
		harness.Must(t, err)
		v.Run(keeper.ExitRefused, "job", "exec", "sim")
		if end(v); !left.Exited() {
			t.Errorf("%s is still running", left)
			_ = left.Signal(syscall.SIGKILL)
		}
		harness.Must(t, os.Remove(w.Path("gates/pid")))
	}
}

func TestAJobThatCleansTheAgentsFolderAwayStillFinishes(t *testing.T) {
	w := newWorld(t, "run: 'rm -r .spot-job; echo result >out.txt'"+uploaded)
	w.newVM().Run(0, "job", "exec", "sim")
	harness.WantText(t, w.fetch(".spot-job/sim/job.json"), `"finished"`)
	want(t, "on_exit", w.Read("gates/exits"), "0")
}

func TestAgainRunsTheProgramThatIsOnThisVM(t *testing.T) {
	w := newWorld(t, "run: [cat, program]"+uploaded)
	w.Write("work/program", "old")
	w.newVM().Run(0, "job", "exec", "sim")
	w.loseDisk()
	w.Write("work/program", "new")
	want(t, "the output", w.newVM().Run(0, "job", "exec", "sim", "--again").Stdout.String(), "new")
	want(t, "the store", w.fetch("program"), "new")
}
