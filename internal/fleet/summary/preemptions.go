package summary

import (
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/load"
)

const (
	day        = 24 * time.Hour
	maxPeriods = 60
	// longestTimeline keeps a VM whose clock says 1970 from squeezing all others into one period.
	longestTimeline = 4 * 365 * day
)

// Preemptions says where and when they were.
type Preemptions struct {
	ByZone        []Tally `json:"by_zone"`
	ByMachineType []Tally `json:"by_machine_type"`
	ByGroup       []Tally `json:"by_group"`
	// Timeline has periods of PeriodMS with no gap, earliest first. It is empty with no preemption.
	Timeline []Period     `json:"timeline"`
	PeriodMS event.Millis `json:"period_ms"`
	// Earlier counts those that are years before the rest of the timeline.
	Earlier int `json:"earlier"`
}

// Period is one step of the timeline.
type Period struct {
	Start time.Time `json:"start"`
	Count int       `json:"count"`
	// LostWork counts those of them in which work was lost.
	LostWork int `json:"lost_work"`
}

func preemptionsOf(events []Event, window load.Window) Preemptions {
	events = filter(events, func(e Event) bool { return e.Kind == Preemption })
	oldest := window.Now.Add(-longestTimeline)
	recent := filter(events, func(e Event) bool { return e.At.After(oldest) })
	p := Preemptions{
		ByZone:        tally(events, func(e Event) string { return e.VM.Zone }),
		ByMachineType: tally(events, func(e Event) string { return e.VM.MachineType }),
		ByGroup:       tally(events, func(e Event) string { return e.VM.Group }),
		Timeline:      []Period{},
		Earlier:       len(events) - len(recent),
	}
	if len(recent) == 0 {
		return p
	}
	start, end := recent[len(recent)-1].At, window.Now
	if window.Since.After(oldest) {
		start = window.Since
	}
	if recent[0].At.After(end) { // a clock that is a little ahead
		end = recent[0].At
	}
	step := stepFor(end.Sub(start))
	start, p.PeriodMS = start.Truncate(step), event.MillisOf(step)
	for at := start; !at.After(end); at = at.Add(step) {
		p.Timeline = append(p.Timeline, Period{Start: at})
	}
	for _, e := range recent {
		period := &p.Timeline[e.At.Sub(start)/step]
		if period.Count++; e.LostWork() {
			period.LostWork++
		}
	}
	return p
}

// stepFor gives the shortest round step that covers span in maxPeriods. Weeks start on Mondays.
func stepFor(span time.Duration) time.Duration {
	for _, step := range []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 2 * day, 7 * day} {
		if span <= step*(maxPeriods-1) {
			return step
		}
	}
	return 28 * day
}
