package archive

import (
	"os"
	"strings"
	"testing"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
)

func TestAStrayFileIsNoNewerWork(t *testing.T) {
	for name, c := range map[string]struct {
		until, remove string
		write         files
		want          Outcome
		missing       int
	}{
		"emptied":              {"state", "state step-1 step-2", files{"notes": "n"}, Restored, 0},
		"evidence deleted":     {"state", "state", files{"notes": "n"}, Restored, 0},
		"last step deleted":    {"step-*", "step-2", files{"notes": "n"}, Restored, 0},
		"next step unfinished": {"step-*", "step-1 step-2", files{"step-3.tmp/w": "3"}, Restored, 0},
		"old step deleted":     {"step-*", "step-1", files{"notes": "n"}, KeptLocal, 1},
		"rotated":              {"step-*", "step-1 step-2", files{"step-3/w": "3"}, KeptLocal, 2},
		"rotated, one marker":  {"state", "step-1 step-2", files{"step-3/w": "3", "state": "3"}, KeptLocal, 2},
		"nothing can tell":     {"../done", "state step-1 step-2", files{"notes": "n"}, KeptLocal, 3},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVM(t, start(t))
			v.IsEvidence = func(path string) bool { return evidence.Names(v.file(c.until), path) }
			v.write(files{"state": "2", "step-1/w": "1", "step-2/w": "2"})
			v.date("step-1/w", time.Hour)
			v.save(nil)
			want := v.tree()
			for name := range strings.FieldsSeq(c.remove) {
				must(t, os.RemoveAll(v.file(name)))
			}
			if v.write(c.write); c.want == KeptLocal {
				want = v.tree()
			}
			result := v.restore(RestoreOptions{}, c.want)
			if v.expect(want); result.Missing != c.missing || (result.MovedAside != nil) != (c.want == Restored) {
				t.Errorf("%d missing, moved aside %v", result.Missing, result.MovedAside)
			}
		})
	}
}

func TestALostSaveWhoseRestoreFailedDoesNotBecomeTheLatest(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.MustRestore, v.IsEvidence = true, func(path string) bool { return path == v.file("state") }
	v.save(files{"state": "100"})
	must(t, os.Remove(v.file("state")))
	v.write(files{"notes": "n"})
	once(server, gcstest.Download, format.PackFolder, forbidden)
	if _, err := v.Restore(t.Context(), RestoreOptions{}); err == nil {
		t.Fatal("the restore did not fail")
	}
	if !v.restarted().save(files{"state": "1"}).isAside() {
		t.Error("work begun from nothing became the latest")
	}
}
