package evidence

import (
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestWhatTheJobKeepsOpenIsNoSaveAndBlocksNone(t *testing.T) {
	for _, told := range []string{"told", "by its own rule"} {
		for _, pattern := range []string{"", "*"} {
			inBubble(t, told+pattern, func(t *testing.T, dir string) {
				shell(t, dir, "echo 7 >job.pid; echo 1 >db")
				hold(t, dir+"/job.lock")
				hold(t, dir+"/job.pid")
				log, db := hold(t, dir+"/train.out"), hold(t, dir+"/db")
				files := watch(t, filepath.Join(dir, pattern))
				if told == "told" {
					files.IsStanding = func(path string) bool { return !strings.Contains(path, "model") && !strings.Contains(path, "db-") }
				}
				journal := hold(t, dir+"/db-wal")
				rests := func() bool {
					for range 10 {
						_, _ = log.WriteString("step\n")
						_, _ = db.WriteString("row\n")
						_, _ = journal.WriteString("row\n")
						if time.Sleep(time.Second); files.Check(false) == "" {
							return true
						}
					}
					return false
				}
				if rests() {
					t.Fatalf("%v counted", files.Fresh)
				}
				model := hold(t, dir+"/model")
				if shell(t, dir, "echo 1 >meta"); rests() {
					t.Fatalf("%v counted while the model was open", files.Fresh)
				}
				if _ = model.Close(); !rests() || below(dir, files.Fresh) != "meta model" || files.BegunBefore {
					t.Errorf("fresh %v, missing %q, begun before: %v", files.Fresh, files.Check(false), files.BegunBefore)
				}
			})
		}
	}
}

func TestALogDoesNotBecomeASaveWhenItIsClosed(t *testing.T) {
	inBubble(t, "at the job's end", func(t *testing.T, dir string) {
		log := hold(t, dir+"/log")
		files, open := watch(t, dir), true
		files.IsStanding = func(string) bool { return open }
		files.Check(false)
		_, _ = log.WriteString("bye\n")
		_, open = log.Close(), false
		if got := evidence(dir, files); got != "" {
			t.Errorf("got %q", got)
		}
	})
}

func TestADatabaseThatWasNotOpenAtTheAsk(t *testing.T) {
	for name, c := range map[string]struct{ before, want string }{
		"is the save if it is new": {"", "db"},
		"and may be otherwise":     {"echo 1 >db", "db ?"},
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			shell(t, dir, c.before)
			files := watch(t, dir)
			files.IsStanding = func(string) bool { return true }
			db := hold(t, dir+"/db")
			shell(t, dir, "echo 22 >db")
			files.Check(false)
			if must(t, db.Close()); evidence(dir, files) != c.want {
				t.Errorf("got %q, want %q", evidence(dir, files), c.want)
			}
		})
	}
}

func TestWhichOpenFilesStillBlock(t *testing.T) {
	for name, c := range map[string]struct {
		pattern          string
		standing, goesOn bool
	}{
		"half written at the ask":       {"", false, true},
		"and stalled since":             {"", false, false},
		"one that is spelled out":       {"*/1.pt", true, false},
		"one whose ending is":           {"*/*.pt", true, true},
		"one that is, but for a number": {"*/?.pt", true, true},
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			shell(t, dir, "mkdir a b; echo half >a/1.pt")
			half := hold(t, dir+"/a/1.pt")
			files := watch(t, filepath.Join(dir, c.pattern))
			files.IsStanding = func(string) bool { return c.standing }
			if shell(t, dir, "echo 1 >b/1.pt"); c.goesOn {
				_, _ = half.WriteString("more")
			}
			if missing := whenQuiet(files); !strings.HasSuffix(missing, "a/1.pt is still being written") {
				t.Errorf("missing: %q", missing)
			}
		})
	}
}

func TestALogThatIsOpenedForEachLine(t *testing.T) {
	for name, start := range map[string]func(*testing.T, string) *Files{
		"listed":   watch,
		"unlisted": func(_ *testing.T, pattern string) *Files { return &Files{Pattern: pattern, Baseline: sinceNow()} },
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			shell(t, dir, "echo 1 >log; echo 1 >state")
			files := start(t, dir)
			rests := func() bool {
				for range 3 {
					shell(t, dir, "echo line >>log")
					if time.Sleep(time.Second); files.Check(false) == "" {
						return true
					}
				}
				return false
			}
			if rests() {
				t.Fatalf("%v counted", files.Fresh)
			}
			if got := evidence(dir, files); got != "log ?" {
				t.Errorf("once the log rests: got %q", got)
			}
			if shell(t, dir, "echo 22 >state"); !rests() || below(dir, files.Fresh) != "state" || files.Doubt != "" {
				t.Errorf("fresh %v, missing %q, doubt %q", files.Fresh, files.Check(false), files.Doubt)
			}
		})
	}
	inBubble(t, "is waited for while it is open", func(t *testing.T, dir string) {
		shell(t, dir, "echo 1 >frames")
		files := watch(t, dir)
		frames := hold(t, dir+"/frames")
		if shell(t, dir, "echo 2 >>frames; touch meta"); evidence(dir, files) != "" {
			t.Errorf("%v counted", files.Fresh)
		}
		if must(t, frames.Close()); files.Check(false) != "" {
			t.Errorf("missing: %q", files.Check(false))
		}
	})
	inBubble(t, "counts if it is named", func(t *testing.T, dir string) {
		shell(t, dir, "echo 1 >done.txt")
		files := watch(t, dir+"/*.txt")
		if shell(t, dir, "echo 2 >>done.txt"); evidence(dir, files) != "done.txt" {
			t.Errorf("missing %q, doubt %q", files.Check(false), files.Doubt)
		}
	})
}
