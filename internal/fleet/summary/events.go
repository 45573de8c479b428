package summary

import (
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/fleet/load"
)

// Kind is what an event came to.
type Kind string

// The first four take the VM.
const (
	Preemption  Kind = "preemption"
	Maintenance Kind = "maintenance"
	Shutdown    Kind = "shutdown"
	// OtherKind has a reason that only a newer agent knows.
	OtherKind Kind = "other"
	// Pending is maintenance that is announced, and not yet due.
	Pending   Kind = "pending"
	Migration Kind = "migration"
	Spared    Kind = "spared"
	Rehearsal Kind = "rehearsal"
)

// Progress is how far an event's handlers came.
type Progress string

// An event is Unknown if it may have got further in a revision that was skipped.
const (
	Complete Progress = "complete"
	UnderWay Progress = "under_way"
	Cut      Progress = "cut"
	Unknown  Progress = "unknown"
)

// survival is how long after a deadline a note proves that the VM has stayed.
const survival = 15 * time.Minute

// Event is a report, and what is made of it.
type Event struct {
	Kind     Kind     `json:"kind"`
	Progress Progress `json:"progress"`
	// At is when the handlers became due, which for maintenance may be days after the notice.
	// If they never have, it is the notice.
	At time.Time `json:"at"`
	// LastReportDamaged says that this is an earlier revision.
	LastReportDamaged bool `json:"last_report_damaged,omitempty"`
	format.Report
}

// TookVM reports whether the event has ended its VM.
func (e Event) TookVM() bool { return e.takesVM() && e.Progress != UnderWay }

func (e Event) takesVM() bool {
	return e.Kind == Preemption || e.Kind == Maintenance || e.Kind == Shutdown || e.Kind == OtherKind
}

// EventRef names an event in a list of something else.
type EventRef struct {
	VM      event.Instance `json:"vm"`
	EventID string         `json:"event_id"`
	Reason  event.Reason   `json:"reason"`
	At      time.Time      `json:"at"`
}

func (e Event) ref() EventRef { return EventRef{e.VM.Instance, e.ID, e.Reason, e.At} }

// eventsOf puts the latest first.
func eventsOf(fleet *load.Fleet) (events []Event) {
	lastHeard := map[string]time.Time{}
	for _, note := range fleet.Notes {
		lastHeard[note.Boot] = note.LastHeard
	}
	for _, report := range fleet.Reports {
		if report.Closed == event.Replaced { // the event that took its place has a report of its own
			continue
		}
		e := Event{kindOf(report.Report, fleet.Now, lastHeard[report.Boot]), progressOf(report, fleet.Now), report.NoticedAt, report.Stale, report.Report}
		if due := dueOf(e.Report); e.takesVM() && !due.After(fleet.Now) {
			e.At = due
		}
		e.Handlers = orEmpty(e.Handlers)
		events = append(events, e)
	}
	slices.SortStableFunc(events, func(a, b Event) int { return b.At.Compare(a.At) })
	return events
}

func kindOf(r format.Report, now, lastHeard time.Time) Kind {
	switch isOpen := r.Closed == ""; {
	case r.Rehearsal:
		return Rehearsal
	case r.Reason == event.Migration:
		return Migration
	case r.Closed == event.Spared, isOpen && lastHeard.After(deadlineOf(r).Add(survival)):
		return Spared
	case isOpen && !r.Ended && r.DueMS > 0 && now.Before(dueOf(r)):
		return Pending
	case r.Reason == event.Preemption, r.Reason == event.Maintenance, r.Reason == event.Shutdown:
		return Kind(r.Reason)
	}
	return OtherKind
}

func progressOf(r load.Report, now time.Time) Progress {
	switch {
	case r.Ended, r.Closed == event.Spared:
		return Complete
	case r.Closed != "": // the next boot has sent it, and knows
		return Cut
	case now.Before(deadlineOf(r.Report)):
		return UnderWay
	case r.Stale:
		return Unknown
	case onlyFlushesRemain(r.Report): // a shutdown goes on beside those, and takes the network
		return Complete
	}
	return Cut
}

func onlyFlushesRemain(r format.Report) bool {
	return !slices.ContainsFunc(r.Handlers, func(h format.Handler) bool {
		return h.Result == event.Interrupted || h.Result == "" && h.Type != "flush"
	})
}

func dueOf(r format.Report) time.Time { return r.NoticedAt.Add(r.DueMS.Duration()) }

func deadlineOf(r format.Report) time.Time { return r.NoticedAt.Add(r.DeadlineMS.Duration()) }

// Counts has each event once in its first eight fields.
type Counts struct {
	Preemptions int `json:"preemptions"`
	Maintenance int `json:"maintenance"`
	Shutdowns   int `json:"shutdowns"`
	Other       int `json:"other"`
	Pending     int `json:"pending"`
	Migrations  int `json:"migrations"`
	Spared      int `json:"spared"`
	Rehearsals  int `json:"rehearsals"`

	// These are among the first four.
	UnderWay int `json:"under_way"`
	Cut      int `json:"cut"`
	Unknown  int `json:"unknown"`
}

func countsOf(events []Event) Counts {
	kinds, progress := map[Kind]int{}, map[Progress]int{}
	for _, e := range events {
		if kinds[e.Kind]++; e.takesVM() {
			progress[e.Progress]++
		}
	}
	return Counts{
		Preemptions: kinds[Preemption], Maintenance: kinds[Maintenance], Shutdowns: kinds[Shutdown], Other: kinds[OtherKind],
		Pending: kinds[Pending], Migrations: kinds[Migration], Spared: kinds[Spared], Rehearsals: kinds[Rehearsal],
		UnderWay: progress[UnderWay], Cut: progress[Cut], Unknown: progress[Unknown],
	}
}
