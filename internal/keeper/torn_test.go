package keeper

import (
	"slices"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

func TestWhatACutMayHaveTorn(t *testing.T) {
	at := time.Unix(1e9, 0)
	file := func(name string, seconds int) index.Entry {
		return index.Entry{Path: name, Kind: index.File, Modified: at.Add(time.Duration(seconds) * time.Second)}
	}
	folder := &tree.Tree{Entries: []index.Entry{file("begun", 1), file("done", -9), file("edited", 600), file("log", 2), file("open", -60)}}
	for name, c := range map[string]struct {
		glance
		want []string
	}{
		"make":                              {glance{at, true, []string{"open"}, []string{"log"}}, []string{"begun", "open"}},
		"a script":                          {glance{at, false, []string{"open"}, nil}, []string{"open"}},
		"a log may have named it as done":   {glance{at, false, []string{"open"}, []string{"log"}}, nil},
		"a log that has not changed cannot": {glance{at, false, []string{"open"}, []string{"done"}}, []string{"open"}},
	} {
		if got := c.torn(folder); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
