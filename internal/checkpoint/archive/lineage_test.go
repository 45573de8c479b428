package archive

import (
	"errors"
	"fmt"
	"os"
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
