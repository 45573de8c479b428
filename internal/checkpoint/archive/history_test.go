package archive

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
)

// inBothModes runs a test with `restore: true` and without.
func inBothModes(t *testing.T, test func(t *testing.T, server *gcstest.Server, newVM func() vm)) {
	t.Parallel()
	for _, mustRestore := range []bool{false, true} {
		t.Run(fmt.Sprint("restore: ", mustRestore), func(t *testing.T) {
			server := start(t)
			test(t, server, func() vm {
				v := newVM(t, server)
				v.MustRestore = mustRestore
				return v
			})
		})
	}
}

func TestAFreshVMStartsALineAndBuriesNothing(t *testing.T) {
	server := start(t)
	old, fresh := newVM(t, server), newVM(t, server)
	old.save(files{"step": "4999"})
	last := old.save(files{"step": "5000"})
	for step := range 2 * DefaultKeep {
		if result := fresh.saveFor("periodic", files{"step": fmt.Sprint(step)}); result.isAside() || result.Line == last.Line {
			t.Errorf("result: %+v", result)
		}
		fresh.prune()
	}
	kept, err := fresh.Checkpoints(t.Context())
	if must(t, err); len(kept) != DefaultKeep+1 || time.Until(kept[DefaultKeep].Expires).Round(time.Hour) != 30*24*time.Hour {
		t.Errorf("kept %+v", kept)
	}
	expectLatest(t, server, fresh.tree())
	expectKept(t, server, last.ID, old.tree())
}

func TestRehearsalsTakeNoLineOver(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		production, restored, fresh := newVM(), newVM(), newVM()
		production.save(files{"step": "1"})
		production.save(files{"step": "2"})
		before := production.kept()
		restored.restore(RestoreOptions{}, Restored)
		for step := range 2 * DefaultKeep {
			if result := restored.saveFor(ReasonRehearsal, files{"staging": fmt.Sprint(step)}); !result.isAside() || !result.Setback.IsHarmless() {
				t.Errorf("after a restore: %+v", result)
			}
			if result := fresh.saveFor(ReasonRehearsal, files{"other": fmt.Sprint(step)}); !result.isAside() || result.Setback.IsHarmless() == fresh.MustRestore {
				t.Errorf("with no restore: %+v", result)
			}
		}
		fresh.prune()
		if kept := production.kept(); !slices.Equal(kept[len(kept)-2:], before) {
			t.Errorf("kept %v of %v", kept, before)
		}
		expectLatest(t, server, production.tree())
		if production.saveFor(ReasonRehearsal, files{"step": "3"}).isAside() || production.save(files{"step": "4"}).isAside() {
			t.Error("the line's own VM was set aside")
		}
	})
}

func TestAStuckJobPushesNothingOut(t *testing.T) {
	v := newVM(t, start(t))
	v.save(files{"step": "1"})
	stuck := v.save(files{"step": "2"})
	before := v.kept()
	for range 2 * DefaultKeep {
		if result := v.save(files{"step": "2"}); !result.Unchanged || !result.Created.Equal(stuck.Created) {
			t.Errorf("result: %+v", result)
		}
	}
	if kept := v.kept(); !slices.Equal(kept, before) {
		t.Errorf("kept %v of %v", kept, before)
	}
}

func TestAnOldVMDoesNotDisplaceItsReplacement(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		old, replacement := newVM(), newVM()
		old.save(files{"step": "9"})
		objects := server.Names("")
		if replacement.restore(RestoreOptions{}, Restored); !slices.Equal(server.Names(""), objects) {
			t.Errorf("a restore changed the store: %v", server.Names(""))
		}
		if old.save(files{"step": "10"}).isAside() || replacement.save(files{"step": "5000"}).isAside() {
			t.Error("the VM that restored last does not take over from its first commit on")
		}
		for _, f := range []files{nil, {"step": "11"}, nil} {
			if result := old.restarted().save(f); !result.isAside() || result.Setback.IsHarmless() {
				t.Errorf("result: %+v", result)
			}
		}
		old.prune()
		expectLatest(t, server, replacement.tree())
		expectKept(t, server, old.loadState().Checkpoint, old.tree())
	})
}

func TestAVMThatOnlyRestoredTakesNothingOver(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		worker, reader := newVM(), newVM()
		worker.save(files{"step": "10"})
		reader.restore(RestoreOptions{}, Restored)
		reader.save(nil)
		if worker.save(files{"step": "5000"}).isAside() {
			t.Error("the worker was set aside")
		}
		if result := reader.save(nil); !result.isAside() || !result.Setback.IsHarmless() {
			t.Errorf("result: %+v", result)
		}
		expectLatest(t, server, worker.tree())
	})
}

func TestARollbackHoldsAcrossBoots(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		v := newVM()
		good, goodTree := v.save(files{"step": "good"}), v.tree()
		bad, badTree := v.save(files{"step": "diverged"}), v.tree()
		v.restore(RestoreOptions{Checkpoint: good.ID}, Restored)
		if result := v.restarted().restore(RestoreOptions{}, UpToDate); !result.RolledBack {
			t.Errorf("result: %+v", result)
		}
		must(t, os.RemoveAll(v.Path)) // as a local SSD is wiped
		v.restarted().restore(RestoreOptions{}, Restored)
		v.expect(goodTree)

		v.restore(RestoreOptions{Force: true}, Restored)
		v.expect(badTree)

		v.restore(RestoreOptions{Checkpoint: good.ID}, Restored)
		v.write(files{"step": "better"})
		v.restarted().restore(RestoreOptions{}, KeptLocal)
		if result := v.save(nil); result.isAside() || result.Parent != good.ID || result.Line == bad.Line {
			t.Errorf("result: %+v", result)
		}
		v.prune()
		expectLatest(t, server, v.tree())
		expectKept(t, server, bad.ID, badTree)
	})
}

func TestARollbackReachesTheNextVMWithNoNewWork(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		v := newVM()
		good, goodTree := v.save(files{"step": "good"}), v.tree()
		v.save(files{"step": "diverged"})
		v.restore(RestoreOptions{Checkpoint: good.ID}, Restored)
		v.save(nil)
		expectLatest(t, server, goodTree)
	})
}

// saveUnheard commits f, and leaves the VM as if the power had gone before the store's reply.
func (v vm) saveUnheard(server *gcstest.Server, f files) vm {
	v.t.Helper()
	v.write(f)
	onDisk := make(chan []byte, 1)
	once(server, gcstest.Insert, format.ManifestName, func() gcstest.Fault {
		data, _ := os.ReadFile(v.StateFile)
		onDisk <- data
		return nil
	})
	if v.loadState().Writer == "" { // a busy disk must not let the commit overtake the state
		s := state{work: work{Writer: format.NewToken()}}
		must(v.t, v.saveState(&s))
	}
	v.save(nil)
	must(v.t, os.WriteFile(v.StateFile, <-onDisk, 0o600))
	return v.restarted()
}

func TestACommitWhoseReplyNeverCameIsTheVMsOwn(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		v := newVM().saveUnheard(server, files{"step": "1"})
		v.restore(RestoreOptions{}, UpToDate)

		v = v.saveUnheard(server, files{"step": "2"})
		v.write(files{"step": "3"})
		worked := v.tree()
		v.restore(RestoreOptions{}, KeptLocal)
		v.expect(worked)

		v = v.saveUnheard(server, nil)
		if result := v.save(files{"step": "4"}); result.isAside() || result.Line != 1 {
			t.Errorf("result: %+v", result)
		}
	})
}

func TestACommitThatFailedIsNeverRestored(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	fail := func(f files) {
		v.write(f)
		once(server, gcstest.Insert, format.ManifestName, forbidden)
		if _, err := v.try(t.Context()); err == nil {
			t.Fatal("the commit did not fail")
		}
	}
	fail(files{"step": "0"})
	newVM(t, server).restore(RestoreOptions{}, NothingSaved)

	v.save(files{"step": "1"})
	committed := v.tree()
	fail(files{"step": "2"})
	server.Remove(prefix + format.ManifestName)
	fresh := newVM(t, server)
	fresh.restore(RestoreOptions{}, Restored)
	fresh.expect(committed)
}

func TestWhatTheJobDeletedStaysDeletedOnItsOwnDisk(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		v := newVM()
		v.save(files{"spool/1": "done", "spool/2": "waiting"})
		must(t, os.Remove(v.file("spool/1")))
		worked := v.tree()
		if result := v.restarted().restore(RestoreOptions{}, KeptLocal); result.Missing != 1 {
			t.Errorf("result: %+v", result)
		}
		v.expect(worked)
		v.save(nil)
		expectLatest(t, server, worked)
	})
}

// rebooted returns the same VM in a boot of its own.
func (v vm) rebooted() vm {
	v, boot := v.restarted(), format.NewToken()
	v.bootID = func() string { return boot }
	return v
}

func (v vm) saveSteps() {
	for step := range 2 * DefaultKeep {
		v.save(files{"step": fmt.Sprint(step)})
	}
}

func TestAJobThatStartsOverAtBootBuriesNothing(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	good, work := v.save(files{"step": "5000"}), v.tree()
	must(t, os.RemoveAll(v.Path))
	v.rebooted().saveSteps()
	v.prune()
	expectKept(t, server, good.ID, work)
	if kept := v.kept(); len(kept) != DefaultKeep+1 {
		t.Errorf("kept %v", kept)
	}
}

func TestAJobThatGoesOnAtBootKeepsItsLine(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	first := v.save(files{"config": "same", "step": "1"})
	second := v.rebooted().save(files{"step": "2"})
	v = v.rebooted()
	v.restore(RestoreOptions{}, UpToDate)
	if third := v.save(files{"config": "other", "step": "3"}); second.Parent != first.ID || third.Parent != second.ID {
		t.Errorf("parents %q and %q", second.Parent, third.Parent)
	}
}

func TestADiskFromASnapshotBuriesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, server *gcstest.Server, newVM func() vm) {
		v := newVM()
		v.save(files{"step": "10"})
		snapshot := readFile(t, v.StateFile)
		good, work := v.save(files{"step": "5000"}), v.tree()
		must(t, os.WriteFile(v.StateFile, snapshot, 0o600))
		v.rebooted().saveSteps()
		v.prune()
		expectKept(t, server, good.ID, work)
	})
}

func TestARollbackThatAnotherVMEndsIsSaidToEnd(t *testing.T) {
	server := start(t)
	v, other := newVM(t, server), newVM(t, server)
	good := v.save(files{"step": "good"})
	v.save(files{"step": "bad"})
	v.restore(RestoreOptions{Checkpoint: good.ID}, Restored)
	if setback := v.saveFor(ReasonRehearsal, nil).Setback; setback == nil || !strings.Contains(setback.Cause, "`spot-agent save`") {
		t.Errorf("a rehearsal: %+v", setback)
	}
	other.restore(RestoreOptions{}, Restored)
	other.save(files{"step": "worse"})
	if warnings := v.restore(RestoreOptions{}, Restored).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "no longer holds") {
		t.Errorf("warnings %q", warnings)
	}
}
