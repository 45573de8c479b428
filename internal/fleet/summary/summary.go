// Package summary answers an operator's questions from a fleet's reports and notes.
// Its types are what `fleet --json` prints. Their text is whatever the VMs wrote.
package summary

import (
	"cmp"
	"slices"
	"time"

	"spot-agent/internal/fleet/load"
)

// Version rises when a field goes or changes its meaning.
const Version = 1

// Summary has each list worst or latest first. No list is nil.
type Summary struct {
	// Version rises when a field goes or changes its meaning.
	Version int `json:"version"`
	// Store is the URL that was read.
	Store string `json:"store"`
	// Since and Until are the window, which need have no start.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until"`
	// Incomplete says that the store did not give some objects, so any figure may be short.
	Incomplete bool `json:"incomplete"`
	// Skipped has each object that could not be used, with the cause. Foreign counts names that no agent gives.
	Skipped []load.Skipped `json:"skipped"`
	Foreign load.Foreign   `json:"foreign"`

	// Counts has the number of events of each kind.
	Counts Counts `json:"counts"`
	// Preemptions has them by zone, machine type, group and time.
	Preemptions Preemptions `json:"preemptions"`
	// Work says how much was unsaved when VMs were taken, and how much of that was lost.
	Work Work `json:"work"`
	// Unreported lists the boots that ended without a report.
	Unreported []Boot `json:"unreported"`
	// Deadlines says how much of its time each handler used in real events, and RehearsalDeadlines in rehearsals.
	Deadlines          []Deadline `json:"deadlines"`
	RehearsalDeadlines []Deadline `json:"rehearsal_deadlines"`
	// Jobs has each job's status, over all its VMs.
	Jobs []Job `json:"jobs"`
	// Running lists the VMs that run now.
	Running []Boot `json:"running"`
	// Unprotected lists the VMs whose agent is stopped, would see no notice, or is in a dry run.
	Unprotected []Boot `json:"unprotected"`
	// Configs says which VMs run a broken or outdated config.
	Configs Configs `json:"configs"`
	// Events has each report in the window.
	Events []Event `json:"events"`
}

// Options add what the store cannot say.
type Options struct {
	// Store is the URL to show.
	Store string
	// Current has the starts of the hashes that are current. If it is empty, they are inferred.
	Current []string
}

// Of depends on nothing but its arguments.
func Of(fleet *load.Fleet, opts Options) *Summary {
	events := eventsOf(fleet)
	boots := bootsOf(fleet, events)
	events = filter(events, func(e Event) bool { return fleet.Holds(e.At) || e.Kind == Pending })
	running := filter(boots, Boot.runs)
	return &Summary{
		Version: Version, Store: opts.Store, Since: fleet.Since, Until: fleet.Now,
		Incomplete: slices.ContainsFunc(fleet.Skipped, func(s load.Skipped) bool { return s.Unreadable }),
		Skipped:    orEmpty(fleet.Skipped),
		Foreign:    load.Foreign{Count: fleet.Foreign.Count, Examples: orEmpty(fleet.Foreign.Examples)},

		Counts:             countsOf(events),
		Preemptions:        preemptionsOf(events, fleet.Window),
		Work:               workOf(events, running),
		Unreported:         unreportedOf(boots, fleet.Window),
		Deadlines:          deadlinesOf(filter(events, func(e Event) bool { return e.Kind != Rehearsal })),
		RehearsalDeadlines: deadlinesOf(filter(events, func(e Event) bool { return e.Kind == Rehearsal })),
		Jobs:               jobsOf(boots, fleet.Window),
		Running:            running,
		Unprotected:        filter(boots, Boot.isUnprotected),
		Configs:            configsOf(boots, events, opts.Current),
		Events:             events,
	}
}

// Tally is how often a name occurs. The name is empty if the VMs did not know it.
type Tally struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
}

// tally puts the most frequent first.
func tally[T any](items []T, nameOf func(T) string) []Tally {
	counts := map[string]int{}
	for _, item := range items {
		counts[nameOf(item)]++
	}
	tallies := []Tally{}
	for name, count := range counts {
		tallies = append(tallies, Tally{name, count})
	}
	slices.SortFunc(tallies, func(a, b Tally) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Name, b.Name)) })
	return tallies
}

func filter[T any](items []T, keep func(T) bool) []T {
	kept := []T{}
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// orEmpty makes JSON say [] and not null.
func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// median sorts values, of which there must be some.
func median[N ~float64](values []N) N {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
