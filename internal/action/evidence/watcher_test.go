package evidence

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// reports is all that the watcher returns in some seconds.
func reports(dir string, w *Watcher) string {
	var files []string
	for range 4 {
		files = append(files, w.Next()...)
		time.Sleep(oddQuietTime)
	}
	return below(dir, files)
}

func TestAWatcherReportsEachWholeSaveOnce(t *testing.T) {
	// A step that begins with > holds a file open until the next step.
	for name, c := range map[string]struct {
		pattern string
		steps   [][2]string
	}{
		"in place":       {"a", [][2]string{{"", ""}, {"echo 1 >a", "a"}, {"chmod 600 a", ""}, {">a", ""}, {"echo 2 >a", "a"}}},
		"a rotation":     {"*.pt", [][2]string{{"echo 1 >1.pt", "1.pt"}, {"mv 1.pt 2.pt; ln -s 2.pt last.pt", ""}, {"echo 2 >1.pt", "1.pt"}}},
		"by rename":      {"*", [][2]string{{"echo 1 >a.tmp", ""}, {"mv a.tmp a", "a"}, {"echo 2 >a.tmp; mv a.tmp a", "a"}}},
		"the next save":  {"*.pt", [][2]string{{">2.pt echo 1 >1.pt", "1.pt"}, {"", "2.pt"}}},
		"its next draft": {"a*", [][2]string{{">a.tmp echo 1 >a", "a"}}},
		"shards":         {"*/*.pt", [][2]string{{"mkdir step-1 step-2", ""}, {">step-2/b.pt touch step-1/a.pt step-2/a.pt", "step-1/a.pt"}, {"", "step-2/a.pt step-2/b.pt"}}},
		"flat shards":    {"*.pt", [][2]string{{">rank1.pt touch rank0.pt", ""}, {"", "rank0.pt rank1.pt"}}},
		"a marker":       {"*/a", [][2]string{{"mkdir 1; touch 1/.incomplete 1/a", ""}, {"rm 1/.incomplete", "1/a"}}},
		"an odd name":    {"*/a", [][2]string{{"mkdir temp_300 1.tmp; touch temp_300/a 1.tmp/a", "temp_300/a"}}},
		"a link":         {"last", [][2]string{{"touch 1; sleep 0.02; touch 2; ln -s 2 last", "last"}, {"ln -sfn 1 last", ""}, {"touch 3; ln -sfn 3 last", "last"}}},
		"logs":           {"", [][2]string{{"echo 1 >log", "log"}, {"echo 2 >>log", ""}, {">job.lock echo 3 >>log; touch a", "a"}}},
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			w := &Watcher{Pattern: filepath.Join(dir, c.pattern)}
			for _, step := range c.steps {
				var held *os.File
				script := step[0]
				if name, holds := strings.CutPrefix(script, ">"); holds {
					name, script, _ = strings.Cut(name, " ")
					held = hold(t, filepath.Join(dir, name))
				}
				shell(t, dir, script)
				if got := reports(dir, w); got != step[1] {
					t.Errorf("after %q: got %q, want %q", step[0], got, step[1])
				}
				_ = held.Close()
			}
		})
	}
}

func TestAWatchersFirstCallReportsWhatIsWhole(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	shell(t, dir, "echo 1 >1.pt; sleep 0.15")
	hold(t, dir+"/2.pt")
	if got := below(dir, (&Watcher{Pattern: dir + "/*.pt"}).Next()); got != "1.pt" {
		t.Errorf("got %q", got)
	}
}

func TestAWatcherOfManyFilesLooksWhenOneOfTheNewestChanges(t *testing.T) {
	inBubble(t, "many", func(t *testing.T, dir string) {
		for i := range manyNames {
			_ = os.Symlink("nowhere", fmt.Sprint(dir, "/", i))
		}
		shell(t, dir, "echo 1 >a.pt")
		w := &Watcher{Pattern: dir + "/*.pt"}
		for _, step := range [][2]string{{"", "a.pt"}, {"echo 22 >a.pt", "a.pt"}, {"touch b.pt", "b.pt"}} {
			shell(t, dir, step[0])
			if got := reports(dir, w); got != step[1] {
				t.Errorf("after %q: got %q, want %q", step[0], got, step[1])
			}
			// By the bubble's clock a look takes no time.
			last := w.pace.ended
			if w.pace.began = last.Add(-fileQuietTime); reports(dir, w) != "" || !w.pace.ended.Equal(last) {
				t.Errorf("after %q: it looked although nothing had changed", step[0])
			}
		}
	})
}
