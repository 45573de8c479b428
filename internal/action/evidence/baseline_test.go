package evidence

import (
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// freshAfterALook skips their quiet time, and ends with "?" if they are in doubt.
func freshAfterALook(files *Files) string {
	files.Check(false)
	files.quietSince = time.Time{}
	files.Check(false)
	var names []string
	for _, path := range files.Fresh {
		names = append(names, filepath.Base(path))
	}
	if files.Doubt != "" {
		names = append(names, "?")
	}
	return strings.Join(names, " ")
}

// unlisted is a watch whose look before the ask came to nothing.
func unlisted(pattern string) *Files {
	return &Files{Pattern: pattern, Baseline: sinceNow()}
}

func sinceNow() Baseline {
	since := kernelNow()
	awaitFileClock(since)
	return Baseline{Since: time.Unix(0, since)}
}

func TestWhatCountsAsNewWithoutAListing(t *testing.T) {
	for name, c := range map[string]struct{ before, after, fresh string }{
		"an old file":                 {"echo 1 >a", "", ""},
		"a changed mode":              {"echo 1 >a", "chmod 600 a", ""},
		"a rotation":                  {"echo 1 >a", "mv a b; ln b c; ln -s b d", ""},
		"one dated in the future":     {"touch -d tomorrow a", "mv a b", "b ?"},
		"one whose date has come":     {"touch -d '0.2 seconds' a", "sleep 0.35; mv a b", "b ?"},
		"a rewrite":                   {"echo 1 >a", "echo 2 >a", "a"},
		"a new file with an old date": {"", "touch -d 2001-01-01 a", "a"},
		"a rename into place":         {"echo 1 >a; echo 1 >b", "echo 2 >.a; mv .a a", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			shell(t, dir, c.before)
			files := unlisted(dir)
			shell(t, dir, c.after)
			if got := freshAfterALook(files); got != c.fresh {
				t.Errorf("got %q, want %q", got, c.fresh)
			}
		})
	}
}

// onAServer has every filesystem pass for a file server's.
func onAServer(t *testing.T) {
	real := localTypes
	localTypes = nil
	t.Cleanup(func() { localTypes = real })
}

func TestAClockThatIsAheadDoesNotMakeAnOldFileNew(t *testing.T) {
	for _, clock := range []string{"a server's", "stepped back"} {
		t.Run(clock, func(t *testing.T) {
			dir := t.TempDir()
			// By the clock that dates the files, the ask seems to come before them.
			files := unlisted(dir)
			if files.Baseline.Rewound = clock == "stepped back"; !files.Baseline.Rewound {
				onAServer(t)
			}
			files.Count = 2
			shell(t, dir, "echo old >a; echo old >b")
			for _, step := range [][2]string{{"", "a b ?"}, {"mv b c", "a c ?"}, {"echo new >b", "a b c ?"}, {"echo newer >a", "a b c"}} {
				if shell(t, dir, step[0]); freshAfterALook(files) != step[1] {
					t.Errorf("after %q: got %q, want %q", step[0], freshAfterALook(files), step[1])
				}
			}
			if missing := files.Check(true); !strings.Contains(missing, "when its writer died") {
				t.Errorf("a birth time was trusted; missing: %q", missing)
			}
		})
	}
}

func TestWithoutAListingAnOldFileMayHaveBeenCutShort(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "echo half >a")
	files := unlisted(dir)
	shell(t, dir, "echo more >>a")
	if missing := files.Check(true); !strings.Contains(missing, "when its writer died") {
		t.Errorf("missing: %q", missing)
	}
}

func TestWithoutAListingTheOpenFilesShowWhatHadNoWriter(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "echo 1 >idle.pt; echo 1 >busy.pt")
	writer := hold(t, dir+"/busy.pt")
	files := unlisted(dir + "/*.pt")
	files.Baseline.Busy, files.Baseline.AllBusy = filesWithWriters()
	_ = writer.Close()
	if shell(t, dir, "echo 2 >idle.pt"); strings.Contains(files.Check(true), "died") || len(files.Fresh) != 1 {
		t.Errorf("missing: %q", files.Check(true))
	}
	if shell(t, dir, "echo 2 >>busy.pt"); !strings.Contains(files.Check(true), "busy.pt was being written") {
		t.Errorf("missing: %q", files.Check(true))
	}
}
