package watcher

import (
	"cmp"
	"time"

	"spot-agent/event"
)

// The keys that notices come from.
const (
	FromPreempted       event.Source = "preempted"
	FromMaintenance     event.Source = "maintenance-event"
	FromShutdownDetails event.Source = "shutdown-details"
	FromShutdownStatus  event.Source = "shutdown-status"
)

// migrationWarning is Compute Engine's warning of a live migration.
const migrationWarning = time.Minute

// Announcement is one key's current word on whether the VM is going.
type Announcement struct {
	// These are as in event.Notice.
	Source  event.Source
	Reason  event.Reason
	Seen    time.Time
	AtStart bool
	// Warning, if set, replaces the configured `notice`. For maintenance it is the
	// VM's whole warning, and says that Announced is only the earliest possible end.
	Warning *time.Duration
	// Announced is the end of the VM as the platform gives it, if it does.
	Announced time.Time
}

// Timing is the settings that say how long a VM has.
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

// Leads says, for each reason, how long before its cut a notice is usually due.
func (t Timing) Leads() map[event.Reason]time.Duration {
	return map[event.Reason]time.Duration{
		event.Preemption: t.Notice + t.Budget, event.Shutdown: t.Budget, event.Maintenance: t.MaintenanceLead, event.Migration: migrationWarning,
	}
}

// Schedule works out when an announcement is due, and when the VM ends. Both go
// through Seen, which keeps them on the monotonic clock.
func (t Timing) Schedule(a Announcement) event.Notice {
	a.Seen = cmp.Or(a.Seen, time.Now())
	left, wait := t.Budget, time.Duration(0)
	switch {
	case a.Reason == event.Preemption && !a.AtStart:
		left += *cmp.Or(a.Warning, &t.Notice)
	case a.Reason == event.Migration:
		left = migrationWarning
	case a.Reason == event.Shutdown && !a.Announced.IsZero():
		left = max(left, a.Announced.Sub(a.Seen))
	case a.Reason == event.Maintenance:
		if left = a.Announced.Sub(a.Seen); a.Warning != nil {
			// Handlers that start at once lose nothing by having their whole lead. If the
			// VM has less, the button or the kubelet brings the deadline forward.
			left = max(left, min(t.MaintenanceLead, *a.Warning))
		}
		wait = max(left-t.MaintenanceLead, 0)
	}
	return event.Notice{Source: a.Source, Reason: a.Reason, Seen: a.Seen, AtStart: a.AtStart, Due: a.Seen.Add(wait), Cut: a.Seen.Add(left)}
}
