package archive

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
)

func (v vm) date(name string, age time.Duration) {
	v.t.Helper()
	must(v.t, os.Chtimes(v.file(name), time.Time{}, time.Now().Add(-age)))
}

func TestALostManifestLetsNoUploadBuryTheCheckpoints(t *testing.T) {
	server := start(t)
	first, second := newVM(t, server), newVM(t, server)
	second.MustRestore, second.abandonAfter = true, -time.Hour
	first.save(files{"step": "100"})
	server.Remove(prefix + format.ManifestName)
	if s, err := second.Preflight(t.Context()); err != nil || s.Setback == nil {
		t.Errorf("preflight: %+v, %v", s, err)
	}
	if !second.save(files{"step": "1"}).isAside() {
		t.Error("work begun from nothing became the latest")
	}
	second.prune()
	expectLatest(t, server, first.tree())
}

func TestAnOldDiskWhoseRestoreFailedDoesNotBecomeTheLatest(t *testing.T) {
	server := start(t)
	old, successor := newVM(t, server), newVM(t, server)
	old.MustRestore = true
	failRestore := func() {
		once(server, gcstest.Download, format.ManifestName, forbidden)
		if _, err := old.Restore(t.Context(), RestoreOptions{}); err == nil {
			t.Fatal("the restore did not fail")
		}
	}
	old.save(files{"step": "1"})
	failRestore()
	if old.restarted().save(files{"step": "2"}).isAside() {
		t.Error("set aside, though the latest is its own")
	}

	successor.save(files{"step": "100"})
	failRestore()
	if s, err := old.Preflight(t.Context()); err != nil || s.Setback == nil {
		t.Errorf("preflight: %+v, %v", s, err)
	}
	for range 2 {
		if !old.save(nil).isAside() {
			t.Error("the old disk's work became the latest")
		}
	}
	expectLatest(t, server, successor.tree())

	old.restore(RestoreOptions{KeepLocal: true}, KeptLocal)
	old.save(nil)
	expectLatest(t, server, old.tree())
}

func TestUploadingOldWorkAgainDoesNotMakeItNewer(t *testing.T) {
	server := start(t)
	v, idle := newVM(t, server), newVM(t, server)
	v.write(files{"step-1": "1"})
	v.date("step-1", time.Hour)
	v.date(".", time.Hour)
	v.save(nil)
	v.write(files{"step-2": "2"})
	v.date("step-2", time.Minute)
	local := v.tree()

	idle.restore(RestoreOptions{}, Restored)
	idle.writeOld(files{"notes": "from the image"})
	idle.date(".", time.Hour)
	idle.save(nil)
	if _, err := v.Restore(t.Context(), RestoreOptions{}); !errors.Is(err, ErrNewerLocal) {
		t.Errorf("got %v", err)
	}
	v.expect(local)
}

func TestTheDiskThatMadeADamagedCheckpointKeepsItsWork(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.write(files{"step": "1"})
	v.date("step", time.Hour)
	v.save(nil)
	server.Remove(prefix + format.IndexName(v.save(files{"step": "2"}).ID))
	local := v.tree()
	if result := v.restore(RestoreOptions{}, KeptLocal); len(result.Damage) != 1 {
		t.Errorf("damage: %v", result.Damage)
	}
	v.expect(local)
}

func TestAVMThatHasNotRestoredDoesNotBecomeTheLatest(t *testing.T) {
	server := start(t)
	first, second := newVM(t, server), newVM(t, server)
	first.MustRestore, second.MustRestore = true, true
	first.save(files{"step": "100"})
	if first.restarted().save(files{"step": "200"}).isAside() {
		t.Error("the VM that made the latest was set aside")
	}

	if s, err := second.Preflight(t.Context()); err != nil || s.Setback == nil {
		t.Errorf("preflight: %+v, %v", s, err)
	}
	var aside UploadResult
	for i := range 2 * DefaultKeep {
		if aside = second.save(files{"step": fmt.Sprint(i)}); !aside.isAside() {
			t.Error("not set aside")
		}
	}
	second.prune()
	expectLatest(t, server, first.tree())
	expectKept(t, server, aside.ID, second.tree())

	if _, err := second.Restore(t.Context(), RestoreOptions{}); !errors.Is(err, ErrNewerLocal) || !second.save(nil).isAside() {
		t.Errorf("a refused restore counted: %v", err)
	}
	second.restore(RestoreOptions{KeepLocal: true}, KeptLocal)
	second.save(nil)
	expectLatest(t, server, second.tree())
}

func TestStateThatOutlivesItsDiskDoesNotCount(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.MustRestore = true
	v.save(files{"step": "100"})
	v = v.restarted()
	v.filesystem = func(string) string { return "a new local SSD" }
	if !v.save(files{"step": "1"}).isAside() {
		t.Error("work begun from nothing became the latest")
	}
}

func TestAJobWhoseCountStartsOverLeavesItsOldWorkItsGrace(t *testing.T) {
	for name, c := range map[string]struct {
		old, next string
		isKept    bool
	}{
		"folders":           {"out/checkpoint-9000/w", "out/checkpoint-%d00/w", true},
		"files":             {"epoch=41-step=9.ckpt", "epoch=%d-step=10.ckpt", true},
		"it goes on":        {"checkpoint-900/w", "checkpoint-%d000/w", false},
		"it has a few":      {"ckpt-9/w", "ckpt-%d/w", false},
		"it is a hash":      {"ckpt-9000af/w", "ckpt-%dbe/w", false},
		"it is another":     {"a/step-9000", "b/step-%d", false},
		"it counts no save": {"batch-9000", "batch-%d", false},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVM(t, start(t))
			v.write(files{"args": "the same", c.old: "days of work"})
			v.date(c.old, time.Hour)
			old, last := v.save(nil), c.old
			for i := 1; i <= DefaultKeep+1; i++ {
				must(t, os.Remove(v.file(last)))
				_ = os.Remove(filepath.Dir(v.file(last))) // only a save's own folder is empty
				last = fmt.Sprintf(c.next, i)
				v.save(files{last: "new"})
			}
			want := DefaultKeep
			if c.isKept {
				want++
			}
			if kept := v.kept(); slices.Contains(kept, old.ID) != c.isKept || len(kept) != want {
				t.Errorf("the store keeps %q, and the old work is %s", kept, old.ID)
			}
		})
	}
}

func TestAJobThatKeepsOnlyAnEarlyBestSaveStaysInItsLine(t *testing.T) {
	v := newVM(t, start(t))
	v.write(files{"step-100": "best", "step-9000": "last"})
	v.date("step-100", time.Hour)
	first := v.save(nil)
	must(t, os.Remove(v.file("step-9000")))
	if next := v.save(nil); next.Line != first.Line {
		t.Errorf("line %d follows line %d", next.Line, first.Line)
	}
}
