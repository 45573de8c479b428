//go:build criu

package jobs

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/job"
	"spot-agent/internal/keeper"
	"spot-agent/test/internal/harness"
)

// frozenAt leaves a VM whose power was cut after the job was frozen at a step.
func frozenAt(w *world, step int) *vm {
	w.t.Helper()
	v := w.newVM()
	v.exec()
	w.workTo(step)
	v.preempt(event.OK)
	v.cut()
	return v
}

func (v *vm) wantRefusal(parts ...string) {
	v.t.Helper()
	p := v.Run(keeper.ExitRefused, "job", "exec", "sim")
	harness.WantText(v.t, p.Stderr.String(), append(parts, "not thawed", "The image is kept")...)
	want(v.t, "the job's output", p.Stdout.String(), "")
	want(v.t, "the state", v.status().Phase, job.Refused)
}

// criu would thaw beside most of these. Once the file is as it was, the image that was kept thaws.
func TestAnImageIsNotThawedDamagedOrBesideOtherFiles(t *testing.T) {
	t.Parallel()
	flip := func(data []byte) []byte { data[len(data)/2] ^= 1; return data }
	for name, c := range map[string]struct {
		file   string
		change func([]byte) []byte
		says   string
	}{
		"a page is changed":                 {frozenFolder + "packs/*", flip, "does not have its checksum"},
		"the pages are cut short":           {frozenFolder + "packs/*", func(data []byte) []byte { return data[:len(data)/2] }, "bytes, and had"},
		"a part is missing":                 {frozenFolder + "image/files.img", nil, "damaged"},
		"the manifest is cut short":         {frozenFolder + "image/image.json", func(data []byte) []byte { return data[:9] }, "reading"},
		"a closed file keeps its size":      {"work/same-size", flip, "has changed since"},
		"a log has later lines":             {"work/out.txt", func(data []byte) []byte { return append(data, "3 6\n"...) }, "has changed since"},
		"a file has gone":                   {"work/steps.py", nil, "has gone since"},
		"an input elsewhere keeps its size": {"gates/input", flip, "which the job has open, has changed"},
		"an input elsewhere has gone":       {"gates/input", nil, "is not on this VM"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, frozen("rewritten", "reading=$GATES/input"))
			w.Write("gates/input", "12345")
			v := frozenAt(w, 2)
			matches, _ := filepath.Glob(w.Path(c.file))
			path := matches[0]
			data, err := os.ReadFile(path)
			harness.Must(t, err)
			harness.Must(t, os.Rename(path, w.Path("original")))
			if info, _ := os.Stat(w.Path("original")); c.change != nil {
				harness.Must(t, os.WriteFile(path, c.change(data), info.Mode()))
			}
			v.wantRefusal(path, c.says)
			harness.Must(t, os.Rename(w.Path("original"), path))
			v.exec()
			v.wantUnbroken()
		})
	}
}

func TestOnlyAPersonsWordThawsBesideAChangeOrStartsFromNothing(t *testing.T) {
	w := newWorld(t, frozen())
	v := frozenAt(w, 2)
	w.Write("work/plain.py", w.Read("work/plain.py")+"\n# edited")
	v.wantRefusal("plain.py has changed")
	v.exec("--force")
	w.workTo(3)
	v.preempt(event.OK)
	v.cut()

	config := v.Read("config.yaml")
	v.Write("config.yaml", strings.Replace(config, "freeze: true", "freeze: false", 1))
	harness.WantText(t, v.Run(keeper.ExitRefused, "job", "exec", "sim").Stderr.String(), "it has an image and no `freeze`")
	v.Write("config.yaml", strings.Replace(config, "-B, ", "-B, -u, ", 1))
	v.wantRefusal("another `run`")
	v.exec("--again")
	v.finish()
	harness.WantText(t, v.keeper.Stdout.String(), "start\nstep 1\n")
}

func TestAProgramThatAStartupScriptCopiesAgainIsNoChange(t *testing.T) {
	w := newWorld(t, frozen())
	v := frozenAt(w, 2)
	program, err := os.ReadFile(w.Path("work/plain.py"))
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(w.Path("work/plain.py"), program, 0o644))
	w.Write("work/notes", "a person's")
	v.exec()
	v.wantUnbroken()
	want(t, "the new file", w.Read("work/notes"), "a person's")
}

func TestAFolderThatCannotBeTakenBackIsLeftAsItIs(t *testing.T) {
	w := newWorld(t, frozen())
	v := frozenAt(w, 2)
	v.exec()
	w.workTo(3)
	v.cut()
	copies, _ := filepath.Glob(w.Path(frozenFolder + "copies/????????????????"))
	for _, path := range copies {
		harness.Must(t, os.WriteFile(path, []byte("damaged"), 0o600))
	}
	v.wantRefusal("out.txt has changed", "its copy is damaged")
	want(t, "the step", w.Read("work/step"), "3")
}

func TestACutBetweenTheCommitsRenamesLeavesTheEarlierImage(t *testing.T) {
	w := newWorld(t, frozen())
	v := frozenAt(w, 2)
	harness.Must(t, os.Rename(w.Path(frozenFolder+"image"), w.Path(frozenFolder+"previous")))
	w.Write(frozenFolder+"draft/image.json", "{}")
	v.exec()
	v.wantUnbroken()
}

func TestAJobKeepsALibraryThatIsUpgradedWhileItIsFrozen(t *testing.T) {
	w := newWorld(t, frozen("library=$GATES/libvalue.so"))
	build := func(value string) {
		cc := exec.Command("gcc", "-shared", "-x", "c", "-o", w.Path("new.so"), "-")
		cc.Stdin = strings.NewReader("int value(void) { return " + value + "; }")
		harness.Must(t, cc.Run())
		harness.Must(t, os.Rename(w.Path("new.so"), w.Path("gates/libvalue.so")))
	}
	build("1")
	v := frozenAt(w, 1)
	build("2")
	upgraded := w.Read("gates/libvalue.so")
	v.exec()
	w.workTo(2)
	v.preempt(event.OK)
	v.cut()
	v.exec()
	v.wantUnbroken()
	want(t, "the library stays upgraded for others", w.Read("gates/libvalue.so") == upgraded, true)
}

func TestADaemonThatAThawHasDetachedIsNotLeftOutInSilence(t *testing.T) {
	w := newWorld(t, frozen("daemon"))
	v := frozenAt(w, 1)
	v.exec()
	w.workTo(2)
	harness.WantText(t, v.preempt(event.Failed).Error, "has left the job's tree of processes")
	v.cut()
	v.exec()
	v.wantUnbroken()
}

func TestAnImageThatAUserCouldHaveMadeIsNotThawed(t *testing.T) {
	w := newWorld(t, frozen())
	v := frozenAt(w, 1)
	info, err := os.Stat(w.Path(frozenFolder))
	harness.Must(t, err)
	want(t, "the mode of the image's folder", info.Mode().Perm(), 0o700)
	for _, folder := range []string{"work/.spot-job", "work/.spot-job/sim", frozenFolder, frozenFolder + "image", frozenFolder + "image/image.json", frozenFolder + "image/files.img"} {
		harness.Must(t, os.Chown(w.Path(folder), 4321, 4321))
		harness.WantText(t, v.Run(keeper.ExitRefused, "job", "exec", "sim").Stderr.String(), "is not the agent's own")
		harness.Must(t, os.Chown(w.Path(folder), 0, 0))
	}
}

func TestAJobSeesNeitherItsImageNorTheSystemsTmp(t *testing.T) {
	w := newWorld(t, "freeze: true, run: 'find .spot-job/sim/frozen; ls -A /tmp | grep -v spot-agent-test; echo $GODEBUG'")
	want(t, "what it saw", w.newVM().Run(0, "job", "exec", "sim").Stdout.String(), ".spot-job/sim/frozen\nmultipathtcp=0\n")
}

// criu opens the job's files as root, and follows a link that takes the place of one at the last moment.
func TestAThawedJobGetsNoOtherFileThanItHad(t *testing.T) {
	w := newWorld(t, frozen())
	v := w.newVM()
	v.useCriu(w.expand(`[ $1 = restore ] && ln -sf $GATES/other $WORK/out.txt; exec $criu "$@"`))
	v.exec()
	w.workTo(1)
	v.preempt(event.OK)
	v.cut()
	w.Write("gates/other", "1 1\n")
	w.allow(lastStep)
	v.wantRefusal("replaced by a link to " + w.Path("gates/other"))
	want(t, "the other file", w.Read("gates/other"), "1 1")
}

func TestAJobDoesNotStartFromNothingWhenItsOnlyImageIsDamaged(t *testing.T) {
	w := newWorld(t, frozen()+uploaded)
	v := w.newVM()
	v.exec()
	first, _ := filepath.Glob(w.Path("store/packs/*"))
	w.workTo(2)
	v.preempt(event.OK)
	v.cut()
	all, _ := filepath.Glob(w.Path("store/packs/*"))
	for _, pack := range slices.DeleteFunc(all, func(pack string) bool { return slices.Contains(first, pack) }) {
		harness.Must(t, os.RemoveAll(pack))
	}
	w.loseDisk()
	v = w.newVM()
	for range 2 {
		harness.WantText(t, v.Run(keeper.ExitRefused, "job", "exec", "sim").Stderr.String(), "has no save of the job's")
	}
}
