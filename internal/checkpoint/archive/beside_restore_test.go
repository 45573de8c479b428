package archive

import (
	"os"
	"testing"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/live"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store/gcs/gcstest"
)

// unrestored is a new VM whose restore has put the files in place, and has not noted that yet.
func unrestored(t *testing.T, server *gcstest.Server) vm {
	newVM(t, server).save(files{"step": "1"})
	v := newVM(t, server)
	v.MustRestore = true
	v.write(files{"step": "1"})
	return v
}

// expectToCarryOn is the next boot, on the same disk.
func expectToCarryOn(t *testing.T, server *gcstest.Server, v vm) {
	t.Helper()
	v = v.restarted()
	v.write(files{"step": "3"})
	want := v.tree()
	v.restore(RestoreOptions{}, KeptLocal)
	if result := v.save(nil); result.isAside() {
		t.Errorf("set aside, because %s", result.Setback.Cause)
	}
	expectLatest(t, server, want)
}

func TestAnUploadThatIsSetAsideKeepsTheNoteOfARestoreBesideIt(t *testing.T) {
	server := start(t)
	v := unrestored(t, server)
	v.write(files{"step": "stray"})
	once(server, gcstest.Insert, format.ManifestName, func() gcstest.Fault {
		removeErr := os.Remove(v.file("step")) // a restore refuses to move what the upload has open
		if _, err := v.restarted().Restore(t.Context(), RestoreOptions{}); err != nil || removeErr != nil {
			t.Error(err, removeErr)
		}
		return nil
	})
	if !v.save(nil).isAside() {
		t.Fatal("what lay there before the restore has become the latest")
	}
	expectToCarryOn(t, server, v)
}

func TestAnUploadNotesNothingWhileARestoreRuns(t *testing.T) {
	v := unrestored(t, start(t))
	restoring, err := v.findPlace()
	must(t, err)
	defer restoring.close()
	must(t, restoring.claim(t.Context()))
	if !v.save(files{"step": "2"}).isAside() {
		t.Fatal("it has become the latest")
	}
	if s := v.loadState(); s.Revision != 0 {
		t.Errorf("the restore's note would have to race with %+v", s)
	}
}

func TestMarksKeepTheNoteOfARestoreBesideThem(t *testing.T) {
	server := start(t)
	v := unrestored(t, server)
	local, err := tree.Scan(t.Context(), v.Path, v.excluder())
	must(t, err)
	defer local.Close()
	u := &upload{Archive: v.Archive, life: t.Context()}
	u.recallState(local)
	u.awaitWriter()
	_, err = v.restarted().Restore(t.Context(), RestoreOptions{Force: true})
	must(t, err)

	failed := tree.Stamps("12345678")
	u.Remember(local, live.Marks{Failed: failed})
	must(t, v.SaveState())
	if !sameStamps(v.readState().HeldBack, failed) || !u.isBesideRestore() {
		t.Errorf("the marks are %q, and the restore is seen: %t", v.readState().HeldBack, u.isBesideRestore())
	}
	expectToCarryOn(t, server, v)
}
