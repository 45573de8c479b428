package jobs

import (
	"os"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/job"
	"spot-agent/internal/keeper"
	"spot-agent/test/internal/harness"
)

const savesOften = "run: [" + python + ", saver.py, $GATES], signal: SIGUSR1, until: {file: $WORK/save-*.json}" + uploaded

// elsewhere gives a VM a folder and gates of its own, and so lets it run beside the others.
func (w *world) elsewhere() *world {
	other := &world{Machine: harness.NewMachine(w.t, ""), t: w.t, keys: strings.ReplaceAll(w.keys, "$STORE", w.expand("$STORE")), vms: 100}
	harness.Must(w.t, os.Mkdir(other.Path("gates"), 0o755))
	return other
}

func TestAVMThatIsReplacedWhileItRunsSaysSoAndStops(t *testing.T) {
	t.Parallel()
	for name, goOn := range map[string]func(*vm){
		"at its next save": func(old *vm) { old.w.workTo(3); old.Start("save") },
		"at its end":       func(old *vm) { old.w.allow(lastStep) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, savesOften)
			old := w.newVM()
			old.exec()
			w.workTo(2)
			old.Run(0, "save")
			there := w.elsewhere()
			replacement := there.newVM()
			replacement.exec()

			goOn(old)
			want(t, "the old VM's status", old.keeper.Wait(), keeper.ExitRefused)
			harness.WantText(t, old.keeper.Stderr.String(), `this VM has been replaced: VM "vm-101" has taken over`)
			want(t, "the old VM's state", old.status().Phase, job.Replaced)
			want(t, "on_exit on the old VM", w.Read("gates/exits"), "")
			want(t, "the store's step", w.fetch("step"), "2")
			replacement.finish()
			want(t, "the result", w.fetch("out.txt"), everyStepOnce)
		})
	}
}

func TestAnOldVMThatComesBackGivesWayUntilTheOtherHasLeft(t *testing.T) {
	w := newWorld(t, savesOften)
	old := w.newVM()
	old.exec()
	w.workTo(1)
	old.preempt(event.OK)
	old.cut()
	there := w.elsewhere()
	replacement := there.newVM()
	replacement.exec()
	there.workTo(2)

	p := old.Run(keeper.ExitRefused, "job", "exec", "sim")
	harness.WantText(t, p.Stderr.String(), "this VM has been replaced")
	want(t, "the job's output on the old VM", p.Stdout.String(), "")
	there.workTo(3)
	replacement.preempt(event.OK)
	replacement.cut()

	old.exec()
	old.finish()
	harness.WantText(t, old.keeper.Stdout.String(), "after 3\n")
	want(t, "the result", w.fetch("out.txt"), everyStepOnce)
}

func TestAReplacementThatIsCutAsItNotesItsFirstStartIsNotTakenForReplaced(t *testing.T) {
	w := newWorld(t, savesOften)
	old := w.newVM()
	old.exec()
	w.workTo(2)
	old.Run(0, "save")
	old.cut()
	w.loseDisk()
	replacement := w.newVM()
	replacement.Run(0, "restore")
	// A folder in the place of its draft stops the start where a cut would: before the record is written.
	obstacle := w.Path("work/.spot-job/sim/" + tree.StagingName + ".job.json")
	harness.Must(t, os.MkdirAll(obstacle+"/inside", 0o755))
	harness.WantText(t, replacement.Run(keeper.ExitRefused, "job", "exec", "sim").Stderr.String(), "not started: writing")
	harness.Must(t, os.RemoveAll(obstacle))

	replacement.exec()
	replacement.finish()
	harness.WantText(t, replacement.keeper.Stdout.String(), "after 2\n")
}

func TestAVMThatRestoredBeforeTheJobsEndDoesNotBuryItsResult(t *testing.T) {
	w := newWorld(t, savesOften)
	old := w.newVM()
	old.exec()
	w.workTo(2)
	old.Run(0, "save")
	there := w.elsewhere()
	late := there.newVM()
	late.Run(0, "restore")
	old.finish()
	there.Write("work/step", "3")
	// With no keeper it is only a checkpoint, and as late as a first commit can be.
	late.Write("config.yaml", strings.NewReplacer("type: job, dir:", "type: checkpoint, restore: true, path:", there.expand(there.keys), "upload: "+w.expand("$STORE")).Replace(late.Read("config.yaml")))
	harness.WantText(t, late.Run(1, "save").Stdout.String(), `VM "vm-1" has taken over`)
	want(t, "the result", w.fetch("out.txt"), everyStepOnce)
}
