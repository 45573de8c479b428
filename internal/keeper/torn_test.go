package keeper

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/job/jobdir"
)

func TestWhatACutMayHaveTorn(t *testing.T) {
	at := time.Unix(1e9, 0)
	ages := map[string]int{"begun": -1, "cached": 20, "done": 50, "edited": -600, "late": -30, "open": 60, "source": 90}
	for name, c := range map[string]struct {
		ranFor                  time.Duration
		hasLostCache, hasTidied bool
		begun                   []jobdir.Begun
		want                    []string
	}{
		"a kill":                     {ranFor: time.Hour, want: []string{"begun", "open"}},
		"a power cut":                {ranFor: time.Hour, hasLostCache: true, want: []string{"begun", "cached", "open"}},
		"a cut just after a start":   {ranFor: 10 * time.Second, hasLostCache: true, want: []string{"begun"}},
		"a cut after SIGTERM":        {ranFor: time.Hour, hasLostCache: true, hasTidied: true, want: []string{"open"}},
		"a kill after a late glance": {ranFor: time.Hour, begun: []jobdir.Begun{{At: at.Add(25 * time.Second)}}, want: []string{"begun", "late", "open"}},
	} {
		isTorn := mayBeTorn(jobdir.Making{Began: at.Add(-c.ranFor), At: at, Open: []string{"open"}, OnlyOpen: c.hasTidied}, c.begun, c.hasLostCache)
		var got []string
		for file, age := range ages {
			if isTorn(&index.Entry{Path: file, Kind: index.File, Modified: at.Add(-time.Duration(age) * time.Second)}) {
				got = append(got, file)
			}
		}
		if slices.Sort(got); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnOpenFileIsFoundWhateverItsName(t *testing.T) {
	const name = "r\xe9\xe9l.o"
	at := time.Unix(1e9, 0)
	var note jobdir.Making
	text, _ := json.Marshal(jobdir.Making{Began: at.Add(-time.Hour), At: at, Open: []string{name}})
	if json.Unmarshal(text, &note) != nil || !mayBeTorn(note, nil, false)(&index.Entry{Path: name, Kind: index.File, Modified: at.Add(-time.Minute)}) {
		t.Errorf("%q is not found in %s", name, text)
	}
}
