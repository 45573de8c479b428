// Package load reads a fleet's store: the latest sound revision of each report and note
// that a window of time needs. Any VM can write anything there, so all that it returns
// is bounded in size and range.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"spot-agent/internal/fleet/format"
	"spot-agent/internal/store"
)

const (
	// Silence is how long a boot may send no note and still count as running.
	Silence = 2 * format.Heartbeat
	// LongestEvent is how long after the notice that ends it a boot may still write
	// notes, unless those name the notice's time.
	LongestEvent = 75 * time.Minute
	// maxSkew is how far a VM's clock may be ahead of this one.
	maxSkew = time.Hour
)

var (
	// ErrNoFleet says that no agent has ever written to the store, so its URL is likely wrong.
	ErrNoFleet = errors.New("it holds no report and no note")
	// ErrTooMuch says that the window would take too much memory.
	ErrTooMuch = errors.New("there is too much to read at once")
)

// Store is the part of a store.Store that is needed to read.
type Store interface {
	List(ctx context.Context, prefix string, visit func(store.Object)) error
	Read(ctx context.Context, name string, limit int64) (data []byte, generation int64, err error)
}

// Window is the time in question. With a zero Since it has no start.
type Window struct{ Since, Now time.Time }

// Fleet is what was read. Its lists are in the order of their objects' subjects or names.
type Fleet struct {
	Window
	// Reports and Notes may begin before the window, to explain the boots in it.
	Reports []Report
	Notes   []Note
	Skipped []Skipped
	// Unknown has the times of the events of which no revision could be used, in order.
	Unknown []time.Time
	Foreign Foreign
}

// Report is an event's latest sound revision.
type Report struct {
	format.Report
	// Stale says that a later revision was skipped.
	Stale bool
}

// Note is a boot's latest sound revision.
type Note struct {
	format.Note
	// Stale says that a later revision was skipped.
	Stale bool
	// LastHeard counts skipped revisions too, since even those show that the agent ran.
	LastHeard time.Time
}

// Skipped is an object that could not be used.
type Skipped struct {
	Object string `json:"object"`
	Cause  string `json:"cause"`
	// Unreadable says that the store did not give it. Otherwise it is damaged.
	Unreadable bool `json:"unreadable"`
}

// Foreign stands for the objects that no agent has named. They are not read.
type Foreign struct {
	Count int `json:"count"`
	// Examples are the first few by name.
	Examples []string `json:"examples"`
}

// Read fails if the store cannot be listed, or if it gives none of its objects.
func Read(ctx context.Context, from Store, window Window) (*Fleet, error) {
	var (
		r               = newReader(from, window.Now)
		events, boots   *listing
		reports, notes  []fetched
		notesFrom       = before(window.Since, Silence)
		group, groupCtx = errgroup.WithContext(ctx)
	)
	group.Go(func() (err error) {
		if boots, err = list(groupCtx, from, format.Notes, Window{notesFrom, window.Now}); err == nil {
			notes, err = r.fetch(groupCtx, boots.subjects(func(time.Time) bool { return true }))
		}
		return err
	})
	group.Go(func() (err error) {
		if events, err = list(groupCtx, from, format.Reports, Window{before(notesFrom, LongestEvent), window.Now}); err == nil {
			reports, err = r.fetch(groupCtx, events.subjects(window.mayHold))
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	// A boot whose notes end near the window's start may have its report before that.
	needed := Window{before(boots.firstToFallSilent(), LongestEvent), window.Now}
	announced := announcements(notes)
	if err := events.extend(ctx, from, format.Reports, announced); err != nil {
		return nil, err
	}
	earlier, err := r.fetch(ctx, events.subjects(func(at time.Time) bool {
		return !window.mayHold(at) && (needed.mayHold(at) || announced[at.Unix()])
	}))
	if err != nil {
		return nil, err
	}
	if len(events.revisions)+len(boots.revisions) == 0 {
		if err := checkForFleet(ctx, from); err != nil {
			return nil, err
		}
	}
	fleet := assemble(window, slices.Concat(earlier, reports, notes))
	fleet.Foreign = events.foreign.with(boots.foreign)
	if i := slices.IndexFunc(fleet.Skipped, func(s Skipped) bool { return s.Unreadable }); i >= 0 && len(fleet.Reports)+len(fleet.Notes) == 0 {
		return nil, fmt.Errorf("it can be listed, but nothing in it could be read: %s: %s", fleet.Skipped[i].Object, fleet.Skipped[i].Cause)
	}
	return fleet, nil
}

// announcements has the seconds in which the boots were told of maintenance ahead.
func announcements(notes []fetched) map[int64]bool {
	seconds := map[int64]bool{}
	for _, f := range notes {
		if f.note != nil && !f.note.AnnouncedAt.IsZero() {
			seconds[f.note.AnnouncedAt.Unix()] = true
		}
	}
	return seconds
}

// Holds reports whether a time is not before the window.
func (w Window) Holds(at time.Time) bool { return w.Since.IsZero() || !at.Before(w.Since) }

// mayHold takes a name's time, which is rounded down to the second.
func (w Window) mayHold(at time.Time) bool { return w.Holds(at.Add(time.Second - 1)) }

// before leaves a window that has no start without one.
func before(since time.Time, margin time.Duration) time.Time {
	if since.IsZero() {
		return since
	}
	return since.Add(-margin)
}

func assemble(window Window, all []fetched) *Fleet {
	fleet := &Fleet{Window: window}
	for _, f := range all {
		fleet.Skipped = append(fleet.Skipped, f.skipped...)
		switch stale := len(f.skipped) > 0; {
		case f.report != nil:
			fleet.Reports = append(fleet.Reports, Report{*f.report, stale})
		case f.note != nil:
			fleet.Notes = append(fleet.Notes, Note{*f.note, stale, latest(f.note.WrittenAt, f.lastNamed)})
		case f.kind == format.Reports:
			fleet.Unknown = append(fleet.Unknown, f.lastNamed)
		}
	}
	slices.SortFunc(fleet.Skipped, func(a, b Skipped) int { return cmp.Compare(a.Object, b.Object) })
	slices.SortFunc(fleet.Unknown, time.Time.Compare)
	return fleet
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
