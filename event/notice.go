// Package event is the vocabulary that the rest of the agent shares: notices,
// the entries that tell an event's log, and the report that they add up to.
package event

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Reason says why handlers run.
type Reason string

// The reasons that a handler's `when` can name.
const (
	// Preemption means that Compute Engine is taking the Spot VM back.
	Preemption Reason = "preemption"
	// Maintenance means that the host will stop the VM, as happens to GPU and Confidential VMs.
	Maintenance Reason = "maintenance"
	// Shutdown means any other shutdown: the power button, a reboot, a graceful stop, or `spot-agent trigger`.
	Shutdown Reason = "shutdown"
	// Migration means a live migration, which the VM survives.
	Migration Reason = "migration"
)

// The reasons of a checkpoint that is no event.
const (
	// Periodic is a save on the timer of `every`.
	Periodic Reason = "periodic"
	// Save is one that `spot-agent save` asked for.
	Save Reason = "save"
	// Watch is a save that the job made by itself, and the agent then noticed.
	Watch Reason = "watch"
)

// BetweenEvents reports whether the VM is staying, so that the job has to live on.
func (r Reason) BetweenEvents() bool { return r == Periodic || r == Save || r == Watch }

// Reasons lists every reason, and DefaultReasons those for which the VM stops.
var (
	Reasons        = []Reason{Preemption, Maintenance, Shutdown, Migration}
	DefaultReasons = []Reason{Preemption, Maintenance, Shutdown}
)

// ParseReason reads a reason in any letter case.
func ParseReason(text string) (Reason, error) {
	reason := Reason(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains(Reasons, reason) {
		return "", fmt.Errorf("unknown reason %q: use preemption, maintenance, shutdown or migration", text)
	}
	return reason, nil
}

// Choices lists the values that a config may give for a reason.
func (Reason) Choices() []string {
	names := make([]string, len(Reasons))
	for i, reason := range Reasons {
		names[i] = string(reason)
	}
	return names
}

// Source names where a notice came from. Each source withdraws only its own.
type Source string

// The agent's own sources. Package watcher has those of the platform.
const (
	FromLogind    Source = "logind"
	FromRehearsal Source = "rehearsal"
	// FromTrigger is never withdrawn by its sender: it lapses by itself.
	FromTrigger Source = "trigger"
)

// Notice is a source's current word on whether the VM is going. Repeating one
// is harmless. A source also reports that it is idle when it first looks, so
// that an event carried over from before a restart can end.
type Notice struct {
	Source Source
	// Reason is empty when the source is idle.
	Reason Reason
	// Seen is when the agent learned of it. Zero means now.
	Seen time.Time
	// AtStart marks a key that was already set at the first look, so that an
	// unknown part of its warning has passed.
	AtStart bool
	// Due is when the handlers start. Zero means Seen.
	Due time.Time
	// Cut is when the VM ends. Zero means one `budget` after Seen.
	Cut time.Time
	// Limit, if set, is the latest deadline: the agent itself is killed soon after.
	Limit time.Time
}

// Instance identifies the VM. Its fields are empty until the metadata server
// has answered.
type Instance struct {
	// Name and Zone are the VM's.
	Name string `json:"name"`
	Zone string `json:"zone"`
	// ID is new when a VM is recreated under its old name, and stays when one is renamed.
	ID string `json:"id,omitempty"`
	// Project is the project's number.
	Project string `json:"project,omitempty"`
}
