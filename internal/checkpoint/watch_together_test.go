package checkpoint

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestWhichFilesAreWrittenWithEachSave(t *testing.T) {
	const interval = 100
	// Each gives the seconds at which the job writes that file.
	writes := map[string]func(second int) bool{
		"done":    func(s int) bool { return s%interval == 0 },
		"weights": func(s int) bool { return s%interval == 97 },
		"status":  func(s int) bool { return s%20 == 19 },
		"eval":    func(s int) bool { return s%interval == 70 },
		"copy":    func(s int) bool { return s%interval == 1 },
		"once":    func(s int) bool { return s == 297 },
		"args":    func(s int) bool { return s == 0 },
	}
	for name, c := range map[string]struct {
		lookEvery, end int
		want           []string
		isApart        bool
	}{
		"three saves":            {10, 350, []string{"weights"}, false},
		"too few saves":          {10, 150, nil, false},
		"no look between saves":  {interval, 350, nil, false},
		"the saves have stopped": {10, 600, nil, true},
	} {
		var g together
		dates := map[string]time.Time{}
		for second := range c.end {
			now, isSaving := time.Unix(int64(1e9+second), 0), second < 400
			for file, isWritten := range writes {
				if second == 0 || isWritten(second) && (file != "done" || isSaving) {
					dates[file] = now
				}
			}
			if second%c.lookEvery == 0 {
				g.observe(now, "done", writes["done"](second) && isSaving, dates)
			}
		}
		if got := g.names(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if got := g.apart(); slices.Contains(got, "weights") != c.isApart || c.want != nil && !slices.Equal(got, []string{"args", "copy", "done", "eval", "status"}) {
			t.Errorf("%s: %q are apart", name, got)
		}
	}
}

func TestWhatIsLearnedOutlastsALookThatShowsNothing(t *testing.T) {
	// At each step the job writes a file, or else the daemon looks.
	type step struct {
		second    int
		writes    string
		findsSave bool
	}
	saves := func(seconds ...int) (steps []step) {
		for _, s := range seconds {
			steps = append(steps, step{second: s - 10}, step{second: s - 3, writes: "weights"}, step{second: s, writes: "done"}, step{second: s, findsSave: true})
		}
		return steps
	}
	for name, steps := range map[string][]step{
		"the same save is found again": {{second: 310, findsSave: true}},
		"a save is found once the next has begun": {
			{second: 397, writes: "weights"}, {second: 400, writes: "done"}, {second: 497, writes: "weights"},
			{second: 498, findsSave: true}, {second: 500, writes: "done"}, {second: 500, findsSave: true},
		},
	} {
		var g together
		dates, learning := map[string]time.Time{}, saves(100, 200, 300)
		for i, s := range slices.Concat(learning, steps, saves(600)) {
			if now := time.Unix(int64(1e9+s.second), 0); s.writes != "" {
				dates[s.writes] = now
			} else {
				g.observe(now, "done", s.findsSave, dates)
			}
			if got := g.names(); i >= len(learning) && !slices.Equal(got, []string{"weights"}) {
				t.Errorf("%s: at second %d it knows %q", name, s.second, got)
			}
		}
	}
}

func TestLooksThatMissASaveDoNotSetItsFilesApart(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(1e9+second, 0) }
	var g together
	g.observe(at(100), "done", true, map[string]time.Time{"weights": at(97), "done": at(100)})
	g.observe(at(198), "done", false, map[string]time.Time{"weights": at(197), "done": at(100)})
	g.observe(at(310), "done", true, map[string]time.Time{"weights": at(297), "done": at(300)})
	if got := g.apart(); len(got) > 0 {
		t.Errorf("%q are apart", got)
	}
}

func TestTheNewestOfSeveralSavesIsTheOneThatIsFollowed(t *testing.T) {
	folder := t.TempDir()
	saves := []string{filepath.Join(folder, "done-10"), filepath.Join(folder, "done-11"), filepath.Join(folder, "done-9")}
	for i, second := range []int64{10, 11, 9} {
		if err := errors.Join(os.WriteFile(saves[i], nil, 0o600), os.Chtimes(saves[i], time.Time{}, time.Unix(1e9+second, 0))); err != nil {
			t.Fatal(err)
		}
	}
	var g together
	if g.look(saves); g.last != saves[1] {
		t.Errorf("it follows %s", g.last)
	}
}
