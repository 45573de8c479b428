//go:build !race

package evidence

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"
)

func fill(tb testing.TB, dir string, folders, filesEach int) {
	for folder := range folders {
		path := fmt.Sprint(dir, "/d", folder)
		err := os.Mkdir(path, 0o700)
		for i := 0; i < filesEach && err == nil; i++ {
			err = os.WriteFile(fmt.Sprint(path, "/", i, ".txt"), nil, 0o600)
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
}

func TestSavesAmongMoreFilesThanABaselineHolds(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 1, maxLocalNames+1)
	for _, pattern := range []string{"d0", "d0/*.pt"} {
		for name, save := range map[string]string{
			"a new file":           "rm model.pt; echo 22 >model.pt",
			"in place":             "echo 22 >model.pt",
			"by rename":            "echo 22 >model.tmp; mv model.tmp model.pt",
			"with a source's date": "echo 22 >../source; cp -p ../source model.tmp; mv model.tmp model.pt",
		} {
			shell(t, dir, "echo 1 >d0/model.pt")
			files := &Files{Pattern: dir + "/" + pattern, Baseline: TakeBaseline(dir+"/"+pattern, time.Hour, time.Hour)}
			if files.Baseline.Listing != nil {
				t.Fatalf("%s was listed", pattern)
			}
			shell(t, dir+"/d0", save)
			if got := freshAfterALook(files); got != "model.pt" || files.BegunBefore {
				t.Errorf("%s, %s: got %.100q, begun before: %v", pattern, name, got, files.BegunBefore)
			}
		}
	}
	t.Run("a file server's are all listed", func(t *testing.T) {
		onAServer(t)
		if l := TakeBaseline(dir, time.Hour, time.Hour).Listing; l == nil || len(l.Versions) <= maxLocalNames {
			t.Error("they were not")
		}
	})
}

func BenchmarkAHundredThousandFiles(b *testing.B) {
	for _, folders := range []int{1, 1000} {
		dir := b.TempDir()
		fill(b, dir, folders, 100_000/folders)
		b.Run(fmt.Sprintf("folders=%d/baseline", folders), func(b *testing.B) {
			var kept []byte
			for b.Loop() {
				kept, _ = json.Marshal(TakeBaseline(dir, time.Second, time.Second))
			}
			b.ReportMetric(float64(len(kept)), "JSON-bytes")
		})
		files := &Files{Pattern: dir, Baseline: TakeBaseline(dir, time.Second, time.Second)}
		b.Run(fmt.Sprintf("folders=%d/first-check", folders), func(b *testing.B) {
			for b.Loop() {
				(&Files{Pattern: dir, Baseline: files.Baseline}).Check(false)
			}
		})
		b.Run(fmt.Sprintf("folders=%d/look", folders), func(b *testing.B) {
			files.Check(false)
			for b.Loop() {
				files.look(false)
			}
		})
	}
}

func TestLooksAtManyFilesAreSpacedOutUntilASaveBegins(t *testing.T) {
	inBubble(t, "many", func(t *testing.T, dir string) {
		for i := range manyNames {
			must(t, os.Symlink("nowhere", fmt.Sprint(dir, "/", i)))
		}
		files := &Files{Pattern: dir + "/*.pt", Baseline: sinceNow()}
		// By the bubble's clock a look takes no time, so each is given some.
		looks := func() bool {
			time.Sleep(fileQuietTime)
			last := files.pace.ended
			files.pace.began = last.Add(-time.Hour)
			files.Check(false)
			return !files.pace.ended.Equal(last)
		}
		if files.Check(false); looks() {
			t.Error("it looked although nothing had changed")
		}
		writer := hold(t, dir+"/model.pt")
		if !looks() || looks() {
			t.Error("it did not look just once while the save was open")
		}
		must(t, writer.Close())
		if sawItClosed := looks(); !sawItClosed || !looks() || files.Check(false) != "" {
			t.Errorf("it was slow to confirm the save; missing: %q", files.Check(false))
		}
	})
}
