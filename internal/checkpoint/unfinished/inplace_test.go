package unfinished

import (
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/format/index"
)

func TestASaveBreaksOffInTheOrderInWhichItIsWritten(t *testing.T) {
	const committed = "weights=1 rng=2 metrics=2 done=3 late=4"
	for now, want := range map[string]string{
		"weights=1 rng=2 metrics=2 done=3":           "",
		"weights=11 rng=2 metrics=2 done=3":          "weights",
		"weights=11 rng=2 metrics=12 done=3":         "weights metrics", // the clock does not show whether rng comes first
		"weights=11 rng=12 metrics=12 done=3":        "weights rng metrics",
		"weights=21 rng=12 metrics=12 done=13":       "weights",
		"weights=11 metrics=2 done=3":                "weights",
		"weights=11 rng=12 metrics=12 done=12":       "",
		"weights=1 rng=2 metrics=12 done=3":          "",
		"weights=1 rng=2 metrics=2 done=3 status=11": "",
		"weights=1 rng=2 metrics=2 done=3 late=11":   "",
		"weights=11 rng=2 metrics=2":                 "",
	} {
		w := Watched{Top: "/out", Pattern: "/out/done", SavedWith: []string{"weights", "rng", "metrics", "late"}, Committed: func() []index.Entry { return treeOf(committed) }}
		var names []string
		for _, e := range w.BrokenOff(treeOf(now)) {
			names = append(names, e.Path)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: got %q, want %q", now, got, want)
		}
	}
}
