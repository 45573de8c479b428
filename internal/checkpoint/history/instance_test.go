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
	on := func(name string) *Book {
		book := &Book{Handler: "job"}
		book.Identify(func() event.Instance { return event.Instance{Name: name} })
		return book
	}
	on("old").Update(dir, log, func(page *Page) { page.LastGood = made; page.Add(Run{Result: event.OK}) })
	if old, clone := on("old").Read(dir), on("new").Read(dir); len(old.Periodic) != 1 || !clone.LastGood.IsZero() {
		t.Errorf("the old VM has %+v, and the new one %+v", old, clone)
	}
	(&Book{Handler: "job"}).Update(dir, log, func(page *Page) { page.LastGood = made })
	if page := on("new").Read(dir); !page.LastGood.Equal(made) || len(page.Periodic) != 0 {
		t.Errorf("after the restore: %+v", page)
	}
}

func TestAUsersLinkLeadsTheLedgerToNoFolderOfRoots(t *testing.T) {
	private, dir := t.TempDir(), t.TempDir()
	link := filepath.Join(dir, "checkpoints")
	if os.Chmod(private, 0o700) != nil || os.Symlink(private, link) != nil || os.Lchown(link, 54321, 54321) != nil {
		t.Skip("needs root")
	}
	log, logged := test.NewNullLogger()
	book := &Book{Handler: "job"}
	book.Update(dir, log, func(page *Page) { page.LastGood = time.Now() })
	for deadline := time.Now().Add(time.Minute); logged.LastEntry() == nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if written, _ := os.ReadDir(private); len(written) > 0 || logged.LastEntry() == nil {
		t.Errorf("it wrote %v", written)
	}
}
