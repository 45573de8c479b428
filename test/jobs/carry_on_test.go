package jobs

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/job"
	"spot-agent/internal/keeper"
	"spot-agent/internal/testutil/needs"
	"spot-agent/test/internal/harness"
)

// Each way of saving lives through a preemption that is called off, one with a reboot, and one that takes the disk.
func TestAJobCarriesOn(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	for name, c := range map[string]struct {
		keys string
		// restartsWhenSpared is false of a job that lives through the event.
		restartsWhenSpared bool
	}{
		"an ask that ends it":      {saver, true},
		"an ask through a shell":   {"run: '" + python + " saver.py $GATES exit; exit $?', signal: SIGUSR1, until: {file: $WORK/save-*.json, exit: true}", true},
		"an ask that leaves it":    {"run: [" + python + ", saver.py, $GATES], signal: SIGUSR1, watch: $WORK/save-*.json", false},
		"a file that tells it to":  {"run: [" + python + ", saver.py, $GATES, exit], command: [touch, STOP], until: {file: $WORK/save-*.json, exit: true}", true},
		"only watch":               {"run: [" + python + ", saver.py, $GATES, often], watch: $WORK/save-*.json", false},
		"make, with no way at all": {"run: 'make -s GATES=$GATES; exit $?'", true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, c.keys+uploaded)
			first := w.newVM()
			first.exec()
			w.workTo(1)
			first.preempt(event.OK)
			if first.Metadata.Spare(); c.restartsWhenSpared {
				first.awaitStarts(2)
			}
			harness.Eventually(t, "the count", func() bool { return first.status().Preemptions == 1 })
			w.workTo(2)
			first.preempt(event.OK)
			first.cut()
			first.exec()
			w.workTo(3)
			first.preempt(event.OK)
			first.cut()
			want(t, "on_exit so far", w.Read("gates/exits"), "")

			w.loseDisk()
			w.copyPrograms() // as a startup script would, and so newer than the checkpoint
			w.Write("work/steps.py", w.Read("work/steps.py")+"\n# changed")
			second := w.newVM()
			second.exec()
			if status := second.status(); status.Phase != job.Running || status.Preemptions != 3 || status.LastSave.IsZero() {
				t.Errorf("on the second VM: %+v", status)
			}
			second.finish()
			want(t, "the result", w.fetch("out.txt"), everyStepOnce)
			want(t, "on_exit", w.Read("gates/exits"), "0")
			if strings.Contains(c.keys, "make") {
				want(t, "the parts begun", strings.ReplaceAll(w.Read("work/begun"), "\n", ""), "12233445")
			} else {
				harness.WantText(t, second.keeper.Stdout.String(), "after 3\n")
			}
		})
	}
}

func TestARehearsalStartsTheJobAgainAndIsNoPreemption(t *testing.T) {
	w := newWorld(t, saver)
	v := w.newVM()
	daemon := v.Daemon()
	v.exec()
	w.workTo(2)
	v.Run(0, "rehearse", "--yes")
	v.awaitStarts(2)
	harness.WantText(t, v.Run(0, "status").Stdout.String(), "Jobs      sim: running; survived 0 preemptions; last saved")
	harness.WantText(t, v.Run(0, "report").Stdout.String(), "Job sim is now running")
	v.finish()
	harness.WantText(t, v.keeper.Stdout.String(), "start 0 after 0\nstart 1 after 2\n")
	if strings.Contains(v.keeper.Stderr.String(), "watches for the notice") || daemon.Exited() {
		t.Error("the keeper has stood in for a daemon that was there")
	}
	harness.WantText(t, v.preempt(event.Skipped).Error, "no work to lose")
}

func TestAJobThatASaveEndsHasNotFinishedAndIsNotAskedAgain(t *testing.T) {
	w := newWorld(t, "run: ["+python+", saver.py, $GATES, exit], signal: SIGUSR1, until: {file: $WORK/save-*.json}"+uploaded)
	v := w.newVM()
	v.exec()
	w.workTo(2)
	v.Run(0, "save")
	v.awaitStarts(2)
	w.workTo(3)
	harness.WantText(t, v.Run(0, "save").Stdout.String(), "without asking")
	v.finish()
	want(t, "the starts", v.keeper.Stdout.String(), "start 0 after 0\nstart 1 after 2\n")
	want(t, "on_exit", w.Read("gates/exits"), "0")
}

func TestAJobThatAnotherHandlerEndsHasNotFinished(t *testing.T) {
	w := newWorld(t, `run: 'trap "exit 0" TERM; echo $$ >$GATES/pid; until [ -e $GATES/5 ]; do sleep 0.01; done', after: first`+uploaded+
		"}\n- {name: first, command: 'kill $(cat $GATES/pid); until [ -e $GATES/1 ]; do sleep 0.01; done'")
	v := w.newVM()
	v.exec()
	w.AwaitText("gates/pid")
	v.Metadata.Preempt()
	v.keeper.AwaitLog("has not finished")
	w.allow(1)
	v.preempt(event.OK)
	v.Metadata.Spare()
	v.awaitStarts(2)
	want(t, "on_exit", w.Read("gates/exits"), "")
}

func TestAJobThatIgnoresSIGTERMIsKilledAndNotOK(t *testing.T) {
	w := newWorld(t, `run: 'trap "" TERM; echo half >out.txt; echo 0 >step; sleep 1000', timeout: 12s`+uploaded)
	v := w.newVM()
	v.exec()
	w.workTo(0)
	harness.WantText(t, v.preempt(event.Unconfirmed).Error, "was killed")
	want(t, "the upload", w.fetch("out.txt"), "half")
}

func TestStopSavesTheJob(t *testing.T) {
	w := newWorld(t, saver+uploaded)
	first := w.newVM()
	first.exec()
	w.workTo(1)
	want(t, "the status after SIGTERM", first.keeper.Stop(syscall.SIGTERM), keeper.ExitStopped)
	first.exec()
	w.workTo(2)
	harness.WantText(t, first.Run(0, "job", "stop", "sim").Stdout.String(), "Job sim is stopped; survived 0 preemptions")
	want(t, "the status after job stop", first.keeper.Wait(), keeper.ExitStopped)

	w.loseDisk()
	second := w.newVM()
	second.exec()
	second.finish()
	want(t, "the start", second.keeper.Stdout.String(), "start 2 after 2\n")
	want(t, "the preemptions", second.status().Preemptions, 0)
}

func TestADaemonTakesOverFromAKeeperThatStandsIn(t *testing.T) {
	w := newWorld(t, saver)
	v := w.newVM()
	v.exec()
	w.workTo(1)
	daemon := v.Daemon()
	want(t, "who answers", v.Status().PID, daemon.PID())
	daemon.Stop(syscall.SIGKILL)
	harness.Eventually(t, "the keeper to stand in again", func() bool { return v.Status().PID == v.keeper.PID() })
	v.preempt(event.OK)
}

func TestAJobDoesNotStartBesideADaemonThatLacksIt(t *testing.T) {
	w := newWorld(t, saver)
	v := w.newVM()
	config := v.Read("config.yaml")
	v.Configure("")
	v.Daemon()
	v.Write("config.yaml", config)
	harness.WantText(t, v.Run(keeper.ExitRefused, "job", "exec", "sim").Stderr.String(), "would not save it")
}

func TestARequestFileThatACutHasLeftFinishesNoJob(t *testing.T) {
	w := newWorld(t, `run: 'echo 0 >step; until [ -e STOP -o -e $GATES/5 ]; do sleep 0.01; done; [ $SPOT_RESTARTS = 0 ] && sleep 1000; [ -e STOP ] || echo done >out.txt', `+
		"command: [touch, STOP], until: {file: $WORK/save-*.json, exit: true}")
	v := w.newVM()
	v.exec()
	w.workTo(0)
	v.Metadata.Preempt()
	harness.Eventually(t, "the keeper to hear of it", func() bool {
		state, _ := os.ReadFile(filepath.Join(v.StateDir, "jobs/sim/state.json"))
		return strings.Contains(string(state), "STOP")
	})
	v.cut()
	v.exec()
	v.finish()
	want(t, "the result", w.Read("work/out.txt"), "done")
}

func TestTheLastSaveIsTheJobsAndNotAnUploadOfItsFolder(t *testing.T) {
	w := newWorld(t, saver+uploaded)
	v := w.newVM()
	v.exec()
	w.workTo(2)
	v.Run(0, "save")
	want(t, "the last save", v.status().SaveAge(), "never")
}
