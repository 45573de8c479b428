package history

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
)

func TestARestoreOnANewVMDatesItsCheckpointAndInheritsNoRuns(t *testing.T) {
	dir, made := t.TempDir(), time.Date(2026, 3, 1, 10, 15, 0, 0, time.UTC)
	log, _ := test.NewNullLogger()
	oldVM, newVM := event.Instance{Name: "old"}, event.Instance{Name: "new"}
	job := func() *Log { return &Log{Handler: "job"} }
	job().Update(dir, oldVM, log, func(summary *Summary) { summary.LastGood = made; summary.Add(Run{Result: event.OK}) })
	if old, clone := job().Read(dir, &oldVM), job().Read(dir, &newVM); len(old.Periodic) != 1 || !clone.LastGood.IsZero() {
		t.Errorf("the old VM has %+v, and the new one %+v", old, clone)
	}
	job().Update(dir, event.Instance{}, log, func(summary *Summary) { summary.LastGood = made })
	if summary := job().Read(dir, &newVM); !summary.LastGood.Equal(made) || len(summary.Periodic) != 0 {
		t.Errorf("after the restore: %+v", summary)
	}
}

func TestAUsersLinkLeadsTheHistoryToNoFolderOfRoots(t *testing.T) {
	private, dir := t.TempDir(), t.TempDir()
	link := filepath.Join(dir, "checkpoints")
	if os.Chmod(private, 0o700) != nil || os.Symlink(private, link) != nil || os.Lchown(link, 54321, 54321) != nil {
		t.Skip("needs root")
	}
	log, logged := test.NewNullLogger()
	runs := &Log{Handler: "job"}
	runs.Update(dir, event.Instance{}, log, func(summary *Summary) { summary.LastGood = time.Now() })
	for deadline := time.Now().Add(time.Minute); logged.LastEntry() == nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if written, _ := os.ReadDir(private); len(written) > 0 || logged.LastEntry() == nil {
		t.Errorf("it wrote %v", written)
	}
}
