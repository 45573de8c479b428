// Package shutdown turns notices into one event with one deadline, runs the plan
// inside it while it holds the OS, and undoes the plan if the VM is spared. It
// never powers off or reboots a machine.
package shutdown

import (
	"time"

	"spot-agent/event"
	"spot-agent/watcher/gce"
)

const (
	// migrationWarning is Compute Engine's warning of a live migration.
	migrationWarning = time.Minute
	// lapse is how long after its power cut a triggered shutdown counts as off.
	lapse = time.Minute
)

// Timing says how long a VM has.
type Timing struct {
	// Notice runs from the preempted key to the power button.
	Notice time.Duration `yaml:"notice"`
	// Budget runs from the power button to the power cut.
	Budget time.Duration `yaml:"budget"`
	// OSReserve is the end of the budget, which is left to the OS.
	OSReserve time.Duration `yaml:"os_reserve"`
	// MaintenanceLead is how long before host maintenance the handlers start.
	MaintenanceLead time.Duration `yaml:"maintenance_lead"`
}

// Window is the time that handlers have in an event with this reason. For
// maintenance, that is on a VM whose warning is longer than the lead.
func (t Timing) Window(reason event.Reason) time.Duration {
	due, deadline := t.terms(event.Notice{Reason: reason})
	return deadline.Sub(due)
}

// Lapsed reports whether an event with this deadline is so long past that the VM
// must have been spared.
func (t Timing) Lapsed(deadline time.Time) bool { return time.Since(deadline) > t.OSReserve+lapse }

// terms returns when the handlers for a notice start, and their deadline.
func (t Timing) terms(n event.Notice) (due, deadline time.Time) {
	due, cut := n.Seen, n.Seen.Add(t.Budget)
	switch n.Reason {
	case event.Preemption:
		if n.Warning != nil {
			t.Notice = *n.Warning
		}
		if !n.AtStart {
			cut = cut.Add(t.Notice)
		}
	case event.Maintenance:
		cut = t.maintenanceCut(n)
		t = t.forMaintenance(cut.Sub(n.Seen))
		due = cut.Add(-t.MaintenanceLead)
	case event.Migration:
		return due, due.Add(migrationWarning)
	case event.Shutdown:
		// Going through Seen keeps the result on the monotonic clock.
		if n.Announced.After(cut) {
			cut = n.Seen.Add(n.Announced.Sub(n.Seen))
		}
	}
	deadline = cut.Add(-t.OSReserve)
	if !n.Limit.IsZero() && n.Limit.Before(deadline) {
		deadline = n.Limit
	}
	return due, deadline
}

// maintenanceCut goes through Seen, which keeps it on the monotonic clock.
func (t Timing) maintenanceCut(n event.Notice) time.Time {
	if n.Announced.IsZero() {
		return n.Seen.Add(gce.LongMaintenanceWarning)
	}
	left := n.Announced.Sub(n.Seen)
	if n.Warning != nil {
		// Handlers that start at once lose nothing by having their whole lead. If the
		// VM has less, the button or the kubelet brings the deadline forward.
		left = max(left, min(t.MaintenanceLead, *n.Warning))
	}
	return n.Seen.Add(left)
}

// forMaintenance fits the lead into a warning that is shorter, and leaves the
// handlers at least half of that.
func (t Timing) forMaintenance(warning time.Duration) Timing {
	if warning < t.MaintenanceLead {
		t.MaintenanceLead, t.OSReserve = warning, min(t.OSReserve, warning/2)
	}
	return t
}

// WithMaintenanceWarning returns the plan as it is on a VM that gets this much warning.
func (p *Plan) WithMaintenanceWarning(warning time.Duration) *Plan {
	plan := *p
	plan.Timing = p.Timing.forMaintenance(warning)
	return &plan
}
