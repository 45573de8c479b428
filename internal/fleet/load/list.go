package load

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

const (
	// Beyond maxDays, most days are likely to be empty, and one listing is cheaper.
	maxDays, listers = 120, 32
	// maxRevisions is how far back a subject's sound revision is looked for.
	maxRevisions = 8
	maxSubjects  = 500_000
	maxExamples  = 5
)

type revision struct {
	format.Name
	size int64
}

// newestFirst is a total order, so the order of a listing decides nothing.
func newestFirst(a, b revision) int {
	return cmp.Or(cmp.Compare(b.Revision, a.Revision), b.Time.Compare(a.Time), cmp.Compare(b.CRC, a.CRC))
}

// listing has the names of one kind in a window.
type listing struct {
	window Window

	mu sync.Mutex
	// revisions are by subject, newest first.
	revisions map[string][]revision
	foreign   Foreign
	overflows bool
}

func list(ctx context.Context, from Store, kind format.Kind, window Window) (*listing, error) {
	l := &listing{window: window, revisions: map[string][]revision{}}
	return l, l.visit(ctx, from, kind, window.prefixes(kind), l.add)
}

// extend adds the names of these seconds, as far as they are before the window.
func (l *listing) extend(ctx context.Context, from Store, kind format.Kind, seconds map[int64]bool) error {
	days := map[string]bool{}
	for second := range seconds {
		if at := time.Unix(second, 0); !l.window.mayHold(at) {
			days[format.DayPrefix(kind, at)] = true
		}
	}
	return l.visit(ctx, from, kind, slices.Sorted(maps.Keys(days)), func(object store.Object) {
		if name, isOurs := format.ParseName(object.Name); isOurs && seconds[name.Time.Unix()] && !l.window.mayHold(name.Time) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.insert(revision{name, object.Size})
		}
	})
}

func (l *listing) visit(ctx context.Context, from Store, kind format.Kind, prefixes []string, add func(store.Object)) error {
	err := async.ForEach(ctx, listers, len(prefixes), func(ctx context.Context, i int) error {
		return from.List(ctx, prefixes[i], add)
	})
	if err == nil && l.overflows {
		err = fmt.Errorf("%w: %s/ has more than %d", ErrTooMuch, kind, maxSubjects)
	}
	return err
}

func (w Window) prefixes(kind format.Kind) (prefixes []string) {
	if w.Since.Before(w.Now.Add(-maxDays * day)) {
		return []string{string(kind) + "/"}
	}
	for at := w.Since.Truncate(day); !at.After(w.Now.Add(maxSkew)); at = at.Add(day) {
		prefixes = append(prefixes, format.DayPrefix(kind, at))
	}
	return prefixes
}

func (l *listing) add(object store.Object) {
	name, isOurs := format.ParseName(object.Name)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case strings.HasSuffix(object.Name, "/") && object.Size == 0: // how a bucket's console makes a folder
	case !isOurs:
		l.foreign = l.foreign.with(Foreign{1, []string{humanize.Shorten(object.Name, maxName)}})
	case l.window.mayHold(name.Time):
		l.insert(revision{name, object.Size})
	}
}

// insert needs mu.
func (l *listing) insert(added revision) {
	known := l.revisions[added.Subject]
	if known == nil && len(l.revisions) == maxSubjects {
		l.overflows = true
		return
	}
	at, _ := slices.BinarySearchFunc(known, added, newestFirst)
	l.revisions[added.Subject] = slices.Insert(known, at, added)[:min(len(known)+1, maxRevisions)]
}

func (f Foreign) with(more Foreign) Foreign {
	examples := slices.Concat(f.Examples, more.Examples)
	slices.Sort(examples)
	return Foreign{f.Count + more.Count, examples[:min(len(examples), maxExamples)]}
}

// subjects gives the revisions of each subject whose newest has a time that is wanted.
func (l *listing) subjects(wanted func(time.Time) bool) (subjects [][]revision) {
	for _, subject := range slices.Sorted(maps.Keys(l.revisions)) {
		if revisions := l.revisions[subject]; wanted(revisions[0].Time) {
			subjects = append(subjects, revisions)
		}
	}
	return subjects
}

// firstToFallSilent is the earliest time at which a subject had its last revision.
func (l *listing) firstToFallSilent() time.Time {
	first := l.window.Now.Add(LongestEvent)
	for _, revisions := range l.revisions {
		if revisions[0].Time.Before(first) {
			first = revisions[0].Time
		}
	}
	return first
}

// checkForFleet tells a quiet window from a wrong URL. It stops at the first name of an agent's.
func checkForFleet(ctx context.Context, from Store) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := false
	for _, kind := range []format.Kind{format.Notes, format.Reports} {
		err := from.List(ctx, string(kind)+"/", func(object store.Object) {
			if _, isOurs := format.ParseName(object.Name); isOurs {
				found = true
				cancel()
			}
		})
		if found {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ErrNoFleet
}
