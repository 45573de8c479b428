package evidence

import (
	"encoding/json"
	"errors"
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
	if baseline.Listing == nil {
		t.Fatal("the files were not listed")
	}
	// A restarted agent has only what the journal kept.
	kept, err := json.Marshal(baseline)
	files := &Files{Pattern: pattern}
	if err = errors.Join(err, json.Unmarshal(kept, &files.Baseline)); err != nil {
		t.Fatal(err)
	}
	return files
}

// hold opens a file for writing until the test ends.
func hold(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// inBubble runs a subtest with a fake clock and a folder of its own.
func inBubble(t *testing.T, name string, test func(t *testing.T, dir string)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, t.TempDir()) }) })
}

func below(dir string, paths []string) string {
	return strings.ReplaceAll(strings.Join(paths, " "), dir+"/", "")
}

// evidence is the fresh files once they have had time to rest. It is empty while anything is missing, and ends in "?" if in doubt.
func evidence(dir string, files *Files) string {
	if whenQuiet(files) != "" {
		return ""
	} else if files.Doubt != "" {
		return below(dir, files.Fresh) + " ?"
	}
	return below(dir, files.Fresh)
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

func TestLinksMarkersAndOddNames(t *testing.T) {
	const temp = "mkdir -p runs/temp_300; "
	for name, c := range map[string]struct {
		before, pattern string
		count           int
		after, fresh    string
	}{
		"a temperature":                 {temp + "echo 1 >runs/temp_300/s", "runs/*/s", 0, "echo 2 >runs/temp_300/s", "runs/temp_300/s"},
		"its first save":                {"", "runs/*/s", 0, temp + "echo 2 >runs/temp_300/s", "runs/temp_300/s"},
		"a temperature in a file name":  {"", "*.cpt", 0, "touch temp_300.cpt temp_model.cpt", "temp_300.cpt"},
		"other odd folders":             {"", "*/s", 0, "for d in tmp_sweep template new.part-3; do mkdir $d; touch $d/s; done", "new.part-3/s template/s tmp_sweep/s"},
		"a hidden folder with saves":    {"mkdir -p d/.cache; echo 1 >d/.cache/1.pt", "d", 0, "touch d/.cache/2.pt", "d/.cache/2.pt"},
		"a hidden folder without":       {"mkdir -p d/.git; echo 1 >d/.git/HEAD", "d", 0, "touch d/.git/index", ""},
		"a scratch folder with saves":   {"mkdir tmp_ckpt; echo 1 >tmp_ckpt/s", "*/s", 0, "echo 22 >tmp_ckpt/s", "tmp_ckpt/s"},
		"an old hidden folder, matched": {"mkdir .cache", "*/s", 0, "touch .cache/s", ".cache/s"},
		"new drafts":                    {"", "*/s", 0, "for d in 5.orbax-checkpoint-tmp tmp-checkpoint-500 ckpt.tmp .staging tmp_ckpt tmpk3x9ab_c; do mkdir $d; touch $d/s; done", ""},
		"a draft begun before":          {"mkdir tmp-checkpoint-5; echo 1 >tmp-checkpoint-5/s0", "*/s*", 0, "touch tmp-checkpoint-5/s1", ""},

		"a shard and its symlink":      {"", "*.pt", 2, "touch rank0.pt; ln -s rank0.pt latest.pt", ""},
		"a shard and its hard link":    {"", "*.pt", 2, "touch rank0.pt; ln rank0.pt latest.pt", ""},
		"a symlinked folder":           {"", "*/*.pt", 2, "mkdir s5; touch s5/0.pt; ln -s s5 latest", ""},
		"with both shards":             {"", "*/*.pt", 2, "mkdir s5; touch s5/0.pt s5/1.pt; ln -s s5 latest", "s5/0.pt s5/1.pt"},
		"a symlink to an old file":     {"touch 1 2; ln -s 2 latest", "latest", 0, "ln -sfn 1 latest", ""},
		"a hard link to an old file":   {"touch 1 2; ln 2 latest", "latest", 0, "ln -f 1 latest", ""},
		"a symlink to an old folder":   {"mkdir 1 2; touch 1/a 2/a; ln -s 2 latest", "latest/a", 0, "ln -sfn 1 latest", ""},
		"a symlink to a draft":         {"", "*", 0, "touch a.tmp; ln -s a.tmp latest", ""},
		"a symlink into a store":       {"", "d", 0, "mkdir -p d/.store; touch d/.store/x; ln -s .store/x d/a", "d/a"},
		"a symlink to a new file":      {"touch 1; ln -s 1 latest", "latest", 0, "touch 2; ln -sfn 2 latest", "latest"},
		"shards of two saves":          {"mkdir step-5", "step-*/*.pt", 2, "mkdir step-6; touch step-5/1.pt step-6/0.pt", ""},
		"in folders with bare numbers": {"mkdir 5", "*/*.pt", 2, "mkdir 6; touch 5/1.pt 6/0.pt", ""},
		"in a named folder":            {"", "d", 2, "mkdir -p d/step-5 d/step-6; touch d/step-5/1.pt d/step-6/0.pt", ""},
		"one of which is whole":        {"", "step-*/*.pt", 2, "mkdir step-5 step-6; touch step-5/0.pt step-5/1.pt step-6/0.pt", "step-5/0.pt step-5/1.pt"},
		"a folder for each rank":       {"", "rank*/*.pt", 2, "mkdir rank0 rank1; touch rank0/7.pt rank1/7.pt", "rank0/7.pt rank1/7.pt"},
		"one file in each folder":      {"", "*/a", 2, "mkdir 0 1; touch 0/a 1/a", "0/a 1/a"},
		"two jobs' folders":            {"mkdir job1 job2", "*/*.pt", 2, "touch job1/7.pt job2/9.pt", "job1/7.pt job2/9.pt"},

		"a marker":                    {"", "step-*/a", 0, "mkdir step-5; touch step-5/.incomplete step-5/a", ""},
		"a marker further up":         {"", "step-*", 0, "mkdir -p step-5/x; touch step-5/checkpoint-is-incomplete.txt step-5/x/a", ""},
		"a marker beside the folder":  {"", "step-*/a", 0, "mkdir step-5; touch step-5.incomplete step-5/a", ""},
		"a marker in a named folder":  {"", "d", 0, "mkdir d; touch d/_INPROGRESS d/a", ""},
		"a marker beside that":        {"", "d", 0, "mkdir d; touch d.incomplete d/a", ""},
		"a marker behind a symlink":   {"", "latest", 0, "mkdir 5; touch 5/.incomplete 5/a; ln -s 5/a latest", ""},
		"a marker that goes":          {"mkdir step-5; touch step-5/.incomplete step-5/a", "step-*/a", 0, "rm step-5/.incomplete", "step-5/a"},
		"a crashed save's marker":     {"mkdir step-4; touch step-4/.incomplete step-4/a step-4.incomplete", "step-*", 0, "mkdir step-40; touch step-40/a", "step-40/a"},
		"a marker above all saves":    {"touch .incomplete", "step-*/a", 0, "mkdir step-5; touch step-5/a", "step-5/a"},
		"a folder called incomplete":  {"", "d", 0, "mkdir -p d/unfinished; touch d/a", "d/a"},
		"a marker that is waited for": {"", "unfinished", 0, "touch unfinished", "unfinished"},
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			shell(t, dir, c.before)
			files := watch(t, filepath.Join(dir, c.pattern))
			files.Count = c.count
			shell(t, dir, c.after)
			if got := evidence(dir, files); got != c.fresh {
				t.Errorf("got %q, want %q; missing: %q", got, c.fresh, files.Check(false))
			}
		})
	}
}

func TestHowLongFilesMustRest(t *testing.T) {
	for name, c := range map[string]struct {
		before, pattern string
		count           int
		want            time.Duration
	}{
		"a file":                      {"", "temp_1/a", 0, fileQuietTime},
		"a named folder":              {"", "temp_1", 0, folderQuietTime},
		"whose count is reached":      {"", "temp_1", 2, fileQuietTime},
		"an odd name, the first time": {"", "*/a", 0, oddQuietTime},
		"and later":                   {"echo 0 >temp_1/a", "*/a", 0, fileQuietTime},
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			shell(t, dir, "mkdir temp_1; "+c.before)
			files := watch(t, filepath.Join(dir, c.pattern))
			files.Count = c.count
			shell(t, dir, "echo 11 >temp_1/a; echo 1 >temp_1/b")
			began := time.Now()
			for files.Check(false) != "" && time.Since(began) < time.Minute {
				time.Sleep(fileQuietTime)
			}
			if took := time.Since(began); took != c.want {
				t.Errorf("it took %s, want %s", took, c.want)
			}
		})
	}
}

func TestAnIgnoredFileIsNeitherEvidenceNorInItsWay(t *testing.T) {
	inBubble(t, "STOP", func(t *testing.T, dir string) {
		files := watch(t, dir)
		files.Ignore = func(path string) bool { return path == dir+"/STOP" }
		if shell(t, dir, "touch STOP"); evidence(dir, files) != "" {
			t.Errorf("%v counted", files.Fresh)
		}
		hold(t, dir+"/STOP")
		if shell(t, dir, "touch a"); evidence(dir, files) != "a" {
			t.Errorf("missing: %q", files.Check(false))
		}
	})
}
