package archive

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/mountns"
)

// afterBoot returns the VM in a boot that began after all that it has written.
func (v vm) afterBoot() vm {
	v = v.restarted()
	boot := time.Now()
	v.bootTime = func() time.Time { return boot }
	return v
}

func (v vm) watching(pattern string) vm {
	v.Watch = v.file(pattern)
	return v
}

// noteHeldBack does to the state what an upload does that holds these files back.
func (v vm) noteHeldBack(names ...string) {
	local, err := tree.Scan(v.t.Context(), v.Path, nil)
	must(v.t, err)
	defer local.Close()
	s := v.loadState()
	for _, name := range names {
		at, exists := local.Find(name)
		if !exists {
			v.t.Fatalf("there is no %s", name)
		}
		s.HeldBack = s.HeldBack.With(&local.Entries[at])
	}
	must(v.t, v.saveState(&s))
}

// expectLeftovers checks what was moved aside as unfinished, and that it is all that lies aside.
func (v vm) expectLeftovers(result RestoreResult, want files) {
	v.t.Helper()
	aside, _ := filepath.Glob(filepath.Join(filepath.Dir(v.Path), tree.AsideName+"*"))
	if result.Unfinished == nil || !slices.Equal(aside, []string{result.Unfinished.Folder}) {
		v.t.Fatalf("named %+v, found %v; warnings: %v", result.Unfinished, aside, result.Warnings)
	}
	if diff := cmp.Diff(want, contents(v.t, filepath.Join(aside[0], filepath.Base(v.Path)))); diff != "" {
		v.t.Errorf("moved aside (-want +got):\n%s", diff)
	}
}

func TestASurvivingDiskLosesWhatIsUnfinishedAndNothingElse(t *testing.T) {
	saved := files{"log": "1", "model": "1", "spool/item": "todo", "spool/keep": "", "step-1/w": "1", "step-1/done": "1", "step-2/w": "2", "step-2/done": "2"}
	for name, c := range map[string]struct {
		watch, until string
		remove       string
		// work stays, unlike half and held, of which the upload knew.
		work, half, held files
		// gone is the part of remove that does not come back.
		gone           string
		want           Outcome
		names, putBack string
	}{
		"half a save": {watch: "step-*/done", half: files{"step-3/w": "half"}, want: UpToDate, names: "step-3"},
		"beside newer work": {
			watch: "step-*/done", work: files{"log": "12", "step-3/done": "3"}, half: files{"step-4/w": "half"},
			remove: "step-1 step-2", gone: "step-1 step-2", want: KeptLocal, names: "step-4",
		},
		"a marker":                   {half: files{"step-3/w": "half", "step-3/.incomplete": ""}, want: UpToDate, names: "step-3"},
		"a request":                  {work: files{"log": "12"}, held: files{"STOP": ""}, want: KeptLocal, names: "STOP"},
		"a failed save's own folder": {held: files{"step-3/shards/w": "half"}, want: UpToDate, names: "step-3"},
		"overwritten in place":       {work: files{"log": "12"}, held: files{"model": "half"}, want: KeptLocal, names: "model", putBack: "model"},
		"a folder that is saved again": {
			watch: "step-*/done", remove: "step-1 step-2", gone: "step-1", half: files{"step-2/w": "half"},
			want: KeptLocal, names: "step-2", putBack: "step-2",
		},
		"the last save was deleted first": {
			watch: "step-*/done", work: files{"log": "12"}, remove: "step-2 spool/item", gone: "spool/item", half: files{"step-3/w": "half"},
			want: KeptLocal, names: "step-3", putBack: "step-2",
		},
		"an older save was deleted first": {
			watch: "step-*/done", remove: "step-1", gone: "step-1", half: files{"step-3/w": "half"}, want: KeptLocal, names: "step-3",
		},
		"a power cut emptied the save that replaced the last": {
			watch: "step-*/done", work: files{"log": "12"}, remove: "step-1 step-2", half: files{"step-3/w": "", "step-3/done": ""},
			want: KeptLocal, names: "step-3", putBack: "step-1 step-2",
		},
		"a power cut emptied a part of a save": {until: "step-*/done", half: files{"step-3/w": "", "step-3/done": "3"}, want: UpToDate, names: "step-3"},
		"a power cut emptied a save, and no evidence is named": {
			work: files{"log": "12"}, remove: "step-1 step-2", half: files{"step-3/w": "", "step-3/done": ""},
			want: KeptLocal, names: "step-3", putBack: "step-1 step-2",
		},
		"a power cut emptied the only file": {until: "model", work: files{"log": ""}, half: files{"model": ""}, want: KeptLocal, names: "model", putBack: "model"},
		"empty files that are no saves": {
			watch: "step-*/done", work: files{"model": "", "spool/item": "", "step-3/w": "3", "step-3/done": "3", "step-3/new": ""}, half: files{"step-4/w": "half"},
			want: KeptLocal, names: "step-4",
		},
		"the evidence names only a part of the save": {
			until: "model", work: files{"log": "12"}, remove: "step-2/w", held: files{"model": "half"},
			want: KeptLocal, names: "model", putBack: "model step-2/w",
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVM(t, start(t))
			v.write(saved)
			v.date("step-1/done", time.Hour)
			v.save(nil)
			if c.watch != "" {
				v = v.watching(c.watch)
			}
			v.IsEvidence = func(path string) bool { return c.until != "" && evidence.Names(v.file(c.until), path) }
			for name := range strings.FieldsSeq(c.remove) {
				must(t, os.RemoveAll(v.file(name)))
			}
			unfinished, want := files{}, maps.Clone(saved)
			maps.Copy(unfinished, c.half)
			maps.Copy(unfinished, c.held)
			maps.Copy(want, c.work)
			for gone := range strings.FieldsSeq(c.gone) {
				maps.DeleteFunc(want, func(name, _ string) bool { return strings.HasPrefix(name, gone) })
			}
			v.write(c.work)
			v.write(unfinished)
			v.noteHeldBack(slices.Collect(maps.Keys(c.held))...)

			result := v.afterBoot().restore(RestoreOptions{}, c.want)
			v.expectContents(want)
			v.expectLeftovers(result, unfinished)
			said := strings.ReplaceAll(fmt.Sprint(result.Unfinished.Names, result.Unfinished.PutBack), "ckpt/", "")
			if said != "["+c.names+"] ["+c.putBack+"]" {
				t.Errorf("it says %s", said)
			}
			if again := v.afterBoot().restore(RestoreOptions{}, c.want); again.Unfinished != nil || again.EarlierAside != nil {
				t.Errorf("the next restore: %+v", again)
			}
			if next := v.save(files{"log": "123"}); next.isAside() || next.Parent != result.Checkpoint.ID {
				t.Errorf("the next upload: %+v", next)
			}
		})
	}
}

func TestAnEmptyPartOfASaveThatWentOnIsNotHollow(t *testing.T) {
	v := newVM(t, start(t)).watching("step-*/done")
	v.save(files{"step-1/rejected": "1", "step-1/w": "1", "step-1/done": "1"})
	v.write(files{"step-2/rejected": ""})
	v.date("step-2/rejected", time.Second)
	v.write(files{"step-2/w": "2", "step-2/done": "2"})
	v.date("step-1/rejected", time.Hour)
	if result := v.afterBoot().restore(RestoreOptions{}, KeptLocal); result.Unfinished != nil {
		t.Errorf("it moved aside %q", result.Unfinished.Names)
	}
}

func TestLeftoversGoWithAnEmptyStoreTooAndOnlyTheLastAreKept(t *testing.T) {
	v := newVM(t, start(t)).watching("step-*/done")
	v.Exclude = globs(t, "*.tmp")
	whole := files{"log": "1", "step-1/w": "1", "step-1/optimizer": "1", "step-1/done": "1"}
	v.write(whole)
	for boot := range 3 {
		step := fmt.Sprint("step-", 2+boot)
		half := files{step + "/w": "half", step + "/w.tmp": "half", "STOP": ""}
		v.write(half)
		v.noteHeldBack("STOP")
		must(t, os.Symlink(step, v.file("latest")))
		half["latest"] = "-> " + step
		v.expectLeftovers(v.afterBoot().restore(RestoreOptions{}, NothingSaved), half)
		v.expectContents(whole)
	}
	if aside, err := CheckPath(v.Path, true); aside != nil || err != nil || v.save(nil).Files != len(whole) {
		t.Errorf("doctor is told of %v, %v", aside, err)
	}
}

func TestWhatMayBeAWholeSaveStaysAsideUntilALaterOneIsWhole(t *testing.T) {
	v := newVM(t, start(t)).watching("step-*/done")
	expectAside := func(want ...string) {
		t.Helper()
		found, _ := filepath.Glob(filepath.Join(filepath.Dir(v.Path), tree.AsideName+"*", "ckpt", "*"))
		for i := range found {
			found[i] = filepath.Base(found[i])
		}
		if slices.Sort(found); !slices.Equal(found, want) {
			t.Errorf("%q lie aside, want %q", found, want)
		}
	}
	for _, folder := range []string{"step-1", "step-final", "step-2"} {
		v.write(files{folder + "/w": "who knows"})
		v.date(folder+"/w", time.Hour)
		v.afterBoot().restore(RestoreOptions{}, NothingSaved)
	}
	expectAside("step-1", "step-2", "step-final")
	v.write(files{"STOP": ""})
	v.noteHeldBack("STOP")
	v.afterBoot().watching("step-*/w").restore(RestoreOptions{}, NothingSaved) // the pattern is corrected
	expectAside("STOP", "step-1", "step-2", "step-final")
	v.write(files{"step-3/done": "3", "step-4/w": "half"})
	result := v.afterBoot().restore(RestoreOptions{}, NothingSaved)
	expectAside("step-4", "step-final")
	if !strings.Contains(fmt.Sprint(result.Warnings), "step-final in it may be a whole save") {
		t.Errorf("warnings: %q", result.Warnings)
	}
}

func TestAFrozenJobKeepsTheSaveThatItHadOnlyOpened(t *testing.T) {
	v := newVM(t, start(t))
	v.IsFrozen = true
	v.save(files{"step-1/w": "1"})
	v.write(files{"step-2/w": ""})
	v.afterBoot().restore(RestoreOptions{}, KeptLocal)
	v.expectContents(files{"step-1/w": "1", "step-2/w": ""})
}

func TestLeftoversAreNoNewerWork(t *testing.T) {
	v, successor := behind(t, start(t), files{"step-1/done": "1"}, files{"step-2/done": "2"})
	v.Exclude = globs(t, "*.tmp")
	half := files{"step-2/w": "half", "step-3/w.tmp": "half", "STOP": ""}
	v.write(half)
	v.noteHeldBack("STOP")
	v.date("STOP", -time.Hour)
	v = v.watching("step-*/done").afterBoot()
	v.expectRefusal(RestoreOptions{}, ErrNewerLocal) // the file has changed since it was held back
	v.noteHeldBack("STOP")
	v.expectLeftovers(v.restore(RestoreOptions{}, Restored), half)
	v.expect(successor.tree())
}

func TestAPathOfNothingButLeftoversIsRestored(t *testing.T) {
	v := withDatabase(t, start(t), "model")
	v.writeBeside(files{"model": "whole"})
	v.save(nil)
	v.writeBeside(files{"model": "half"})
	v.noteHeldBack(".")
	v.expectLeftovers(v.afterBoot().restore(RestoreOptions{}, Restored), files{".": "half"})
	v.expectBeside(files{"model": "whole"})
}

func TestADatabaseIsNeverMendedInPart(t *testing.T) {
	v := newVM(t, start(t)).watching("done")
	v.save(files{"db": "1", "db-wal": "1", "lost": "1", "done": "1"})
	must(t, os.Remove(v.file("lost")), os.Remove(v.file("done")))
	v.write(files{"db": "2", "db-wal": "2", "lost-wal": "2", "STOP": ""})
	v.noteHeldBack("db", "STOP")
	v.expectLeftovers(v.afterBoot().restore(RestoreOptions{}, KeptLocal), files{"STOP": "", "lost-wal": "2"})
	v.expectContents(files{"db": "2", "db-wal": "2", "lost": "1", "done": "1"})
}

func TestKeepLocalKeepsWhatIsUnfinishedAcrossBoots(t *testing.T) {
	v := newVM(t, start(t)).watching("step-*/done")
	kept := files{"step-1/done": "1", "step-2/w": "half"}
	v.save(files{"step-1/done": "1"})
	v.write(kept)
	v.afterBoot().restore(RestoreOptions{KeepLocal: true}, KeptLocal)
	v.expectContents(kept)

	// File times lag the clock by a tick.
	for asked := time.Now(); unix.TimespecToNsec(v.stat("step-1").Ctim) <= asked.UnixNano(); {
		must(t, os.Chmod(v.file("step-1"), 0o755))
	}
	v.write(files{"step-3/w": "half"})
	v.expectLeftovers(v.afterBoot().restore(RestoreOptions{}, KeptLocal), files{"step-3/w": "half"})
	v.expectContents(kept)
}

func TestWhatTheCheckpointHasAsItIsStays(t *testing.T) {
	v := newVM(t, start(t))
	v.save(files{"step-1/done": "1", "step-best/w": "from before `watch` was set"})
	if result := v.watching("step-*/done").afterBoot().restore(RestoreOptions{}, UpToDate); result.Unfinished != nil {
		t.Errorf("moved aside %+v", result.Unfinished)
	}
}

func TestAMendThatIsCutOrFailsIsFinishedByTheNext(t *testing.T) {
	server := start(t)
	for n, isCut := 0, true; isCut; n++ {
		v := newVM(t, server).watching("done")
		v.Location.Prefix = fmt.Sprint(n, "/")
		v.save(files{"log": "1", "model": "1", "weights": "1", "done": "1"})
		must(t, os.Remove(v.file("done")), os.Remove(v.file("weights")))
		v.write(files{"log": "12", "model": "half", "STOP": ""})
		v.noteHeldBack("model", "STOP")
		v = v.afterBoot()
		once(server, gcstest.Download, format.PackFolder, forbidden)
		if _, err := v.Restore(t.Context(), RestoreOptions{}); err == nil {
			t.Fatal("the restore did not fail")
		}
		func() {
			moves := n
			isCut, v.beforeMove = false, func() {
				if moves--; moves < 0 {
					panic("power cut")
				}
			}
			defer func() { isCut = recover() == "power cut" }()
			v.restore(RestoreOptions{}, KeptLocal)
		}()
		if n < 5 && !isCut {
			t.Fatalf("only %d renames", n)
		}
		v.beforeMove = func() {}
		v.afterBoot().restore(RestoreOptions{}, KeptLocal)
		v.expectContents(files{"log": "12", "model": "1", "weights": "1", "done": "1"})
	}
}

// Not parallel: a child has copies of other tests' descriptors until its exec.
func TestASaveOfARunningJobIsLeftAlone(t *testing.T) {
	v := newVM(t, gcstest.Start(t, gcstest.Options{})).watching("step-*/done")
	v.save(files{"log": "1", "step-1/w": "1", "step-1/next": "1", "step-1/done": "1"})
	v.write(files{"step-2/w": "half"})
	v.awaitQuiet = func(context.Context, time.Time) error { return nil }
	run := func(workIn, open string, flags int, args ...string) (stop func()) {
		job := exec.Command("sh", append([]string{"-c", "echo; read line", "sh"}, args...)...)
		file, err := os.OpenFile(v.file(open), flags, 0)
		job.Dir, job.ExtraFiles = v.file(workIn), []*os.File{file}
		in, inErr := job.StdinPipe()
		out, outErr := job.StdoutPipe()
		must(t, err, inErr, outErr, job.Start(), file.Close())
		_, err = out.Read(make([]byte, 1))
		must(t, err)
		return func() {
			_ = in.Close()
			_ = job.Wait()
		}
	}
	expectLeftAlone := func(v vm, sign string) {
		t.Helper()
		if result := v.restore(RestoreOptions{}, KeptLocal); result.Unfinished != nil || !strings.Contains(fmt.Sprint(result.Warnings), sign) {
			t.Fatalf("want %q, got %+v", sign, result)
		}
	}
	for sign, start := range map[string]func() func(){
		"in use by":        func() func() { return run("..", "step-2/w", os.O_RDONLY) },
		"writes to":        func() func() { return run("..", "log", os.O_WRONLY) },
		"works in":         func() func() { return run(".", "log", os.O_RDONLY) },
		"was started with": func() func() { return run("..", "log", os.O_RDONLY, "--output_dir=ckpt") },
	} {
		stop := start()
		expectLeftAlone(v, sign)
		stop()
	}
	unseen := v.restarted()
	unseen.awaitQuiet = func(context.Context, time.Time) error { return os.WriteFile(v.file("step-2/next"), nil, 0o644) }
	expectLeftAlone(unseen, "changed during the restore")

	// A reader is no job.
	defer run("..", "log", os.O_RDONLY, v.file("log"))()
	v.expectLeftovers(v.restore(RestoreOptions{}, UpToDate), files{"step-2/w": "half", "step-2/next": ""})

	// Nor is a process that has written nothing since the boot.
	v.write(files{"step-2/w": "half"})
	defer run(".", "log", os.O_WRONLY, v.Path)()
	v.expectLeftovers(v.afterBoot().restore(RestoreOptions{}, UpToDate), files{"step-2/w": "half"})
}

func TestLeftoversStayOnTheirOwnMount(t *testing.T) {
	mountns.Run(t, func(dir string) {
		v := mounted(t, gcstest.Start(t, gcstest.Options{}), dir, "disk ssd; disk fixed")
		v.save(files{"ssd/model": "1", "fixed/w": "1"})
		v.write(files{"ssd/model": "half", "STOP": "", "fixed/.incomplete": ""})
		v.noteHeldBack("ssd/model", "STOP")
		result := v.afterBoot().restore(RestoreOptions{}, KeptLocal)
		work, aside := v.sortOut()
		if diff := cmp.Diff(files{"ssd/model": "1", "fixed/w": "1", "fixed/.incomplete": ""}, work) + cmp.Diff(files{"ssd/model": "half", "STOP": ""}, aside); diff != "" {
			t.Error(diff)
		}
		if len(result.Unfinished.Others) != 1 || !strings.Contains(fmt.Sprint(result.Warnings), "a mount keeps it") {
			t.Errorf("%+v, %v", result.Unfinished, result.Warnings)
		}
	})
}

func TestAFileThatWasOpenAtItsCommitDoesNotStopARollback(t *testing.T) {
	v := newVM(t, start(t))
	v.writeOld(files{"log": "1"})
	first := v.save(nil)
	v.save(files{"log": "12"})
	s := v.loadState()
	s.Stamps = tree.Stamps("no stamp")
	must(t, v.saveState(&s))
	v.expectAside(v.restore(RestoreOptions{Checkpoint: first.ID}, Restored), nil)
	v.expectContents(files{"log": "1"})
}
