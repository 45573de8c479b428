//go:build !race

package evidence

import (
	"fmt"
	"os"
	"testing"
	"time"
)

func TestANewFileIsFoundAmongMoreThanABaselineHolds(t *testing.T) {
	// Links are far quicker to make than files, and an inode takes only so many.
	dir, err := os.MkdirTemp("/dev/shm", "evidence")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	for i := range maxVersions + 1 {
		name, first := fmt.Sprint(dir, "/", i), fmt.Sprint(dir, "/", i-i%1000)
		err := os.Link(first, name)
		if name == first {
			err = os.WriteFile(name, nil, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	files := &Files{Pattern: dir, Baseline: TakeBaseline(dir, time.Hour, time.Hour)}
	shell(t, dir, "echo 1 >model")
	if got := freshAfterALook(files); got != "model" || len(files.Baseline.Versions) > 0 {
		t.Errorf("got %.100q, with %d versions", got, len(files.Baseline.Versions))
	}
}
