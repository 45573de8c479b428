package evidence

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestLooksWhole(t *testing.T) {
	// A rename shows in a file's times only if the clock has ticked since the write.
	const tick, eight = "; sleep 0.02; ", "for r in 0 1 2 3 4 5 6 7; do echo 1234 >rank$r.pt; done"
	for name, c := range map[string]struct {
		before, pattern, after string
		want                   bool
	}{
		"renamed into place":          {"echo 1234 >a", "a", "echo 1 >a.tmp" + tick + "mv a.tmp a", true},
		"its folder renamed":          {"", "step-*/a", "mkdir t; echo 1 >t/a" + tick + "mv t step-1", true},
		"written after that rename":   {"", "step-*/a", "mkdir t" + tick + "mv t step-1" + tick + "echo 1 >step-1/a", false},
		"as large as before":          {"echo 1234 >a", "a", "echo 4321 >a", true},
		"smaller than before":         {"echo 1234 >a", "a", "echo 43 >a", false},
		"removed, and then smaller":   {"echo 1234 >a", "a", "rm a; echo 43 >a", false},
		"as large as the last step":   {"echo 1234 >step-1.pt", "*.pt", "rm *; echo 4321 >step-2.pt", true},
		"smaller than the last step":  {"mkdir step-1; echo 1234 >step-1/a", "*/a", "mkdir step-2; echo 4 >step-2/a", false},
		"empty":                       {"touch -d yesterday a", "a", "touch a", false},
		"the first of its kind":       {"echo 1 >b", "*", "echo 1234 >a", false},
		"eight equal shards":          {"", "rank*.pt", eight, true},
		"one of them short":           {"", "rank*.pt", eight + "; echo 1 >rank5.pt", false},
		"two equal shards":            {"", "rank*.pt", "echo 1 >rank0.pt; echo 1 >rank1.pt", false},
		"equal, but less than before": {"echo 12345678 >rank0.pt", "rank*.pt", eight, false},
		"unequal shards, as before":   {"echo 1234 >s1-rank0; echo 1 >s1-rank1", "s*", "echo 4321 >s2-rank0; echo 2 >s2-rank1", true},
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			shell(t, dir, c.before)
			files := watch(t, filepath.Join(dir, c.pattern))
			shell(t, dir, c.after)
			if missing := whenQuiet(files); missing != "" || files.LooksWhole != c.want {
				t.Errorf("got %v; missing: %q", files.LooksWhole, missing)
			}
		})
	}
}

func TestBegunBefore(t *testing.T) {
	const first = "mkdir step-1; echo 1 >step-1/rank0; echo 1 >step-1/rank1; "
	for name, c := range map[string]struct {
		before, open, pattern string
		count                 int
		// ends finishes a save, and next is one that surely begins after the ask.
		ends, next string
		want       bool
	}{
		"nothing under way":          {"echo 1 >a", "", "a", 0, "echo 2 >a", "", false},
		"open in place":              {"echo 1 >a", "a", "a", 0, "echo 2 >>a", "echo 1234 >a", true},
		"open under another name":    {"echo 1 >a", "a.tmp", "a", 0, "echo 2 >>a.tmp; mv a.tmp a", "echo 3 >a.tmp; mv a.tmp a", true},
		"a crash's draft used again": {"echo 1 >a.tmp", "", "a", 0, "echo 2 >a.tmp; sleep 0.02; mv a.tmp a", "", false},
		"a numbered file":            {"", "1.pt", "*.pt", 0, "echo 1 >>1.pt", "echo 2 >2.pt", true},
		"one shard open":             {"", "rank0", "rank*", 0, "echo 1 >>rank0; echo 1 >rank1", "echo 2 >rank0; echo 2 >rank1", true},
		"a folder without its file":  {"mkdir step-2", "", "step-*/done", 0, "touch step-2/done", "mkdir step-3; touch step-3/done", true},
		"a folder short of a shard":  {first + "mkdir step-2; touch step-2/rank0", "", "step-*/*", 0, "touch step-2/rank1", "cp -r step-2 step-3", true},
		"a whole folder, rewritten":  {first, "", "step-*/*", 2, "echo 2 >step-1/rank0; echo 2 >step-1/rank1", "", false},
		"a marked folder":            {"mkdir s2; touch s2/.incomplete s2/a", "", "s*/a", 0, "rm s2/.incomplete", "cp -r s2 s3", true},
		"a draft folder":             {"mkdir tmp-checkpoint-2; touch tmp-checkpoint-2/a", "", "c*/a", 0, "sleep 0.02; mv tmp-checkpoint-2 checkpoint-2", "cp -r checkpoint-2 checkpoint-3", true},
		"a run's first save":         {"mkdir run-1 7", "", "*/a", 0, "touch run-1/a 7/a", "", false},
		"the ranks' first save":      {"mkdir ckpt-0 ckpt-1", "", "*/a", 2, "touch ckpt-0/a ckpt-1/a", "", false},
		"a log that is closed":       {"", "log", "", 0, "echo bye >>log; echo 1 >model", "", false},
	} {
		inBubble(t, name, func(t *testing.T, dir string) {
			shell(t, dir, c.before)
			var writer *os.File
			if c.open != "" {
				writer = hold(t, filepath.Join(dir, c.open))
			}
			files := watch(t, filepath.Join(dir, c.pattern))
			files.Count = c.count
			_ = writer.Close()
			shell(t, dir, c.ends)
			if missing := whenQuiet(files); missing != "" || files.BegunBefore != c.want {
				t.Errorf("got %v; missing: %q", files.BegunBefore, missing)
			}
			shell(t, dir, c.next)
			if missing := whenQuiet(files); missing != "" || files.BegunBefore {
				t.Errorf("after the next save: got %v; missing: %q", files.BegunBefore, missing)
			}
		})
	}
}

func TestUsualCount(t *testing.T) {
	// Files are oldest first, and each | is an hour between them.
	for _, c := range []struct {
		pattern, files string
		want           int
	}{
		{"*.pt", "", 0},
		{"*.pt", "rank0.pt rank1.pt rank2.pt.tmp", 2},
		{"*.pt", "step-100.pt step-200.pt", 1},
		{"*.pt", "step-0.pt step-1.pt", 1},
		{"*.pt", "ckpt-0.pt ckpt-1.pt ckpt-2.pt", 3},
		{"*.pt", "ckpt-0.pt | ckpt-1.pt | ckpt-2.pt", 1},
		{"*.pt", "rank2.pt rank3.pt | rank0.pt rank1.pt", 2},
		{"*.pt", "s1-rank0.pt s1-rank1.pt s2-rank0.pt s2-rank1.pt", 2},
		{"*", "notes | model optimizer", 2},
		{"*", "m-00001-of-00002 m-00002-of-00002", 2},
		{"*/a", "step-1/a step-2/a", 1},
		{"*/a", "rank0/a rank1/a", 2},
		{"step-*", "step-1/a step-1/b step-1/c step-2/a", 3},
		{"step-*", "step-1/a step-2/.incomplete step-2/a step-2/b", 1},
	} {
		dir, date := t.TempDir(), time.Now().Add(-24*time.Hour)
		for name := range strings.FieldsSeq(c.files) {
			if date = date.Add(time.Millisecond); name == "|" {
				date = date.Add(time.Hour)
				continue
			}
			path := filepath.Join(dir, name)
			_ = os.MkdirAll(filepath.Dir(path), 0o700)
			if _ = os.WriteFile(path, nil, 0o600); os.Chtimes(path, date, date) != nil {
				t.Fatal("cannot make", name)
			}
		}
		pattern := filepath.Join(dir, c.pattern)
		for _, files := range []*Files{watch(t, pattern), {Pattern: pattern, Baseline: sinceNow()}} {
			if files.Check(false); files.UsualCount != c.want {
				t.Errorf("%s of %q (listed: %v): got %d, want %d", c.pattern, c.files, files.Baseline.Listing != nil, files.UsualCount, c.want)
			}
		}
	}
}
