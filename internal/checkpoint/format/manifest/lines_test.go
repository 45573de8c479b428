package manifest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestKeepCountsWithinALine(t *testing.T) {
	for _, c := range []struct{ name, script, want string }{
		{"one line", "a1 a2 a3 a4 a5", "a3 a4 a5"},
		{"a fresh VM", "a1 a2 a3 b1< b2 b3 b4", "a3* b2 b3 b4"},
		{"several fresh VMs", "a1 a2 b1< c1< d1< e1<", "a2* b1* c1* d1* e1"},
		{"a rollback", "a1 a2 a3 b1<a1", "a1 a3* b1"},
		{"work after a rollback", "a1 a2 a3 b1<a1 b2 b3", "a3* b1 b2 b3"},
		{"a replaced line goes on", "a1 a2 b1< a3<a2", "a2 b1* a3"},
		{"uploads set aside", "a1 a2 a3 (x1) (x2) (x3) (x4)", "a1 a2 a3 x2* x3* x4*"},
		{"the latest goes on past them", "a1 (x1) a2<a1 a3 a4", "x1* a2 a3 a4"},
		{"those of two VMs", "a1 (x1) (y1<a1) (y2) (y3) (y4)", "a1 x1* y2* y3* y4*"},
		{"set aside on a replaced line", "a1 b1< (x1<a1) (x2) (x3) (x4) b2<b1", "a1* b1 x2* x3* x4* b2"},
	} {
		t.Run(c.name, func(t *testing.T) { expectSame(t, c.want, newHistory(3).play(c.script).kept()) })
	}
}

func TestAReplacedLinesLastCheckpointStaysFor30Days(t *testing.T) {
	h := newHistory(1).play("a1")
	h.now = h.now.Add(100 * day) // its own age does not count
	replaced := h.play("b1<").now
	h.now = h.now.Add(29 * day)
	h.play("b2<b1")
	if h.Expire(replaced.Add(30 * day)) {
		t.Error("something went early")
	}
	expectSame(t, "a1* b2", h.kept())
	if !h.Expire(replaced.Add(30*day + time.Second)) {
		t.Error("nothing went")
	}
	h.Expire(replaced.Add(3650 * day))
	expectSame(t, "b2", h.kept())
}

func TestAFullManifestDropsWhatWasSetAsideFirstAndNeverTheLatest(t *testing.T) {
	h := newHistory(3).play("old a1< a2 a3")
	for i := range MaxCheckpoints + 5 {
		h.commit(fmt.Sprint("x", i), "", true)
	}
	expectSame(t, MaxCheckpoints, len(stored(t, h.Manifest).Checkpoints))
	const want = "old* a1 a2 a3 x9* "
	expectSame(t, want, h.kept()[:len(want)])

	h.play("b1< c1<")
	if h.Find(h.ids["old"]) == nil || len(h.Checkpoints) > MaxCheckpoints {
		t.Errorf("%d are kept: %.40s", len(h.Checkpoints), h.kept())
	}
}

func TestNoHistoryLosesGoodWork(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newHistory(rapid.IntRange(1, 4).Draw(t, "keep"))
		names := []string{""}
		// The latest commits of each line, oldest first, and when it was last replaced.
		lines, replaced := map[int64][]string{}, map[int64]time.Time{}
		var latest Checkpoint
		for i := range rapid.IntRange(1, 40).Draw(t, "commits") {
			h.now = h.now.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, day, 16 * day}).Draw(t, "pause"))
			parent := latest.Reason
			if rapid.Bool().Draw(t, "branches") {
				parent = rapid.SampledFrom(names).Draw(t, "parent")
			}
			previous, before := h.Manifest, slices.Clone(h.Checkpoints)
			c := h.commit(fmt.Sprint(i), parent, i > 0 && rapid.Bool().Draw(t, "aside"))
			expectSame(t, true, slices.Equal(before, previous.Checkpoints))
			if names = append(names, c.Reason); !c.Aside {
				replaced[latest.Line], latest = h.now, c
				lines[c.Line] = append(lines[c.Line], c.ID)
			}

			expectSame(t, latest.ID, h.Latest().ID)
			expectSame(t, c, *h.Find(c.ID))
			for line, ids := range lines {
				isOwed := line == latest.Line || !h.now.After(replaced[line].Add(30*day))
				if isOwed && h.Find(ids[len(ids)-1]) == nil {
					t.Fatalf("line %d lost its last: %s", line, h.kept())
				}
			}
			lasting := 0
			for _, old := range before {
				if c.Aside && !old.Aside && old.Expires.IsZero() && h.Find(old.ID) == nil {
					t.Fatalf("%s was pushed out by one set aside: %s", old.Reason, h.kept())
				}
			}
			for _, kept := range h.Checkpoints {
				if kept.Expires.IsZero() {
					lasting++
				} else if kept.Expires.Before(h.now) || kept.Expires.After(h.now.Add(30*day)) {
					t.Fatalf("%s expires on %v", kept.Reason, kept.Expires)
				}
			}
			if lasting < 1 || lasting > h.keep {
				t.Fatalf("%d stay for good: %s", lasting, h.kept())
			}
		}
		expectSame(t, h.Checkpoints, stored(t, h.Manifest).Checkpoints)
	})
}
