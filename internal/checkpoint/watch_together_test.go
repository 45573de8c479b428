package checkpoint

import (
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
	}{
		"three saves":            {10, 350, []string{"weights"}},
		"too few saves":          {10, 150, nil},
		"no look between saves":  {interval, 350, nil},
		"the saves have stopped": {10, 600, nil},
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
	}
}
