package evidence

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

func watch(t *testing.T, pattern string) *Files {
	baseline := TakeBaseline(pattern, time.Hour, time.Hour)
	if !baseline.Since.IsZero() {
		t.Fatal("the files were not listed")
	}
	return &Files{Pattern: pattern, Baseline: baseline}
}

// whenQuiet checks twice, a long time apart.
func whenQuiet(files *Files) (missing string) {
	files.Check(false)
	time.Sleep(time.Minute)
	return files.Check(false)
}

func TestWhatCountsAsANewFile(t *testing.T) {
	for name, c := range map[string]struct{ before, pattern, after, fresh string }{
		"nothing":                    {"", "a", "", ""},
		"an old file":                {"echo 1 >a", "a", "", ""},
		"one dated in the future":    {"touch -d tomorrow a", "a", "", ""},
		"a changed mode":             {"echo 1 >a", "a", "chmod 600 a", ""},
		"a rotation":                 {"echo 1 >1.pt", "*.pt", "mv 1.pt 2.pt", ""},
		"a link to an old file":      {"echo 1 >1.pt", "*.pt", "ln -s 1.pt last.pt; ln 1.pt best.pt", ""},
		"temporary files":            {"", "*", "touch .a a~ a.tmp tmpx1 a.pt.part a.partial a.tmp.3 a-incomplete.txt", ""},
		"a temporary folder":         {"", "*/state", "mkdir 5.orbax-checkpoint-tmp-1; touch 5.orbax-checkpoint-tmp-1/state", ""},
		"an empty folder":            {"", "out", "mkdir out", ""},
		"a rewrite":                  {"echo 1 >a", "a", "echo 22 >a", "a"},
		"a rename with an old date":  {"echo 1 >a", "a", "touch -d 2001-01-01 b; mv b a", "a"},
		"a temporary name, replaced": {"echo 1 >a.tmp", "*", "mv a.tmp a", "a"},
		"a spelled temporary name":   {"", "a.tmp", "touch a.tmp", "a.tmp"},
		"names that only look it":    {"", "*", "touch attempt.pt template.pt newest.pt", "attempt.pt newest.pt template.pt"},
		"a folder that comes later":  {"", "x/*/y.pt", "mkdir -p x/9; touch x/9/y.pt", "y.pt"},
		"a file deep in a folder":    {"mkdir d; touch d/old", "d", "mkdir d/e; touch d/e/new.pt", "new.pt"},
		"a folder behind a symlink":  {"mkdir 1; touch 1/a; ln -s 1 last", "last", "mkdir 2; touch 2/b; ln -sfn 2 last", "b"},
		"brackets in a name":         {"", "a[1].pt", "touch 'a[1].pt'", "a[1].pt"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				shell(t, dir, c.before)
				files := watch(t, filepath.Join(dir, c.pattern))
				shell(t, dir, c.after)
				missing := whenQuiet(files)
				var fresh []string
				for _, path := range files.Fresh {
					fresh = append(fresh, filepath.Base(path))
				}
				if got := strings.Join(fresh, " "); got != c.fresh || (missing == "") != (c.fresh != "") {
					t.Errorf("fresh %q, missing %q; want fresh %q", got, missing, c.fresh)
				}
			})
		})
	}
}

func TestAMappedFileIsBeingWrittenAfterItsDescriptorIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		files := watch(t, dir+"/*")
		shell(t, dir, "echo done >a; echo half >b")
		file, _ := os.OpenFile(dir+"/b", os.O_RDWR, 0)
		mapping, err := syscall.Mmap(int(file.Fd()), 0, 4, syscall.PROT_WRITE, syscall.MAP_SHARED)
		if _ = file.Close(); err != nil {
			t.Fatal(err)
		}
		if missing := whenQuiet(files); !strings.HasSuffix(missing, "b is still being written") {
			t.Errorf("missing: %q", missing)
		}
		_ = syscall.Munmap(mapping)
		if missing := whenQuiet(files); missing != "" {
			t.Errorf("missing: %q", missing)
		}
	})
}

func TestAFileThatKeepsChangingIsNeverEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		files := watch(t, dir+"/a")
		for range 5 {
			shell(t, dir, "echo more >>a")
			time.Sleep(time.Second)
			if files.Check(false) == "" {
				t.Fatal("it confirmed a file that had just changed")
			}
		}
	})
}
