package shutdown

import (
	"cmp"
	"maps"
	"time"

	"spot-agent/event"
)

// lapse is how long after its power cut a triggered shutdown counts as off.
const lapse = time.Minute

// Timing says how long handlers have.
type Timing struct {
	// Budget runs from the start of a shutdown to the power cut, if its notice does not say.
	Budget time.Duration
	// OSReserve is the time before the cut that is left to the OS.
	OSReserve time.Duration
	// Leads has, for each reason, how long before its cut a notice is usually due.
	Leads map[event.Reason]time.Duration
}

// Window is the time that handlers usually have in an event with this reason.
func (t Timing) Window(reason event.Reason) time.Duration {
	return t.Leads[reason] - t.reserve(reason, t.Leads[reason])
}

// Lapsed reports whether an event with this deadline is so long past that the VM
// must have been spared.
func (t Timing) Lapsed(deadline time.Time) bool { return time.Since(deadline) > t.OSReserve+lapse }

func (t Timing) reserve(reason event.Reason, lead time.Duration) time.Duration {
	switch {
	case reason == event.Migration:
		return 0 // the OS stays up
	case reason == event.Maintenance && lead < t.Leads[reason]:
		return min(t.OSReserve, lead/2) // the handlers keep half of a short warning
	}
	return t.OSReserve
}

// complete fills in the times that a notice has left out.
func (t Timing) complete(n event.Notice) event.Notice {
	n.Seen = cmp.Or(n.Seen, time.Now())
	n.Due, n.Cut = cmp.Or(n.Due, n.Seen), cmp.Or(n.Cut, n.Seen.Add(t.Budget))
	return n
}

// reschedule gives a notice that is not due yet this plan's lead.
func (t Timing) reschedule(n event.Notice) event.Notice {
	n.Due = n.Cut.Add(-min(t.Leads[n.Reason], n.Cut.Sub(n.Seen)))
	return n
}

// deadline is when the handlers for a notice must have ended.
func (t Timing) deadline(n event.Notice) time.Time {
	deadline := n.Cut.Add(-t.reserve(n.Reason, n.Cut.Sub(n.Due)))
	if !n.Limit.IsZero() && n.Limit.Before(deadline) {
		return n.Limit
	}
	return deadline
}

// WithLead returns the plan as it is on a VM whose notices of reason have this lead.
func (p *Plan) WithLead(reason event.Reason, lead time.Duration) *Plan {
	plan := *p
	plan.Timing.OSReserve, plan.Timing.Leads = p.Timing.reserve(reason, lead), maps.Clone(p.Timing.Leads)
	plan.Timing.Leads[reason] = lead
	return &plan
}
