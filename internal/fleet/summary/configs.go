package summary

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
)

// firstNoteWithin tells the config that a VM has booted on from one that it took later.
const firstNoteWithin = time.Minute

// Configs is what the running VMs run.
type Configs struct {
	Broken   []Boot     `json:"broken"`
	Outdated []Outdated `json:"outdated"`
	// BrokenAtEvents are the VMs that were taken while they ran a broken config.
	BrokenAtEvents []BrokenAtEvent `json:"broken_at_events"`
	Sets           []ConfigSet     `json:"sets"`
	Images         []Tally         `json:"images"`
	AgentVersions  []Tally         `json:"agent_versions"`
}

// Outdated is a running VM whose config is not the current one.
type Outdated struct {
	Boot
	Current []string `json:"current"`
}

// BrokenAtEvent may have lacked the handler that would have saved its work.
type BrokenAtEvent struct {
	EventRef
	Config format.Config `json:"config"`
}

// ConfigSet is the VMs that ought to run the same config: those of a group, or those
// with no group and the same handlers.
type ConfigSet struct {
	Group    string   `json:"group,omitempty"`
	Handlers []string `json:"handlers,omitempty"`
	// Current is the hash that was inferred, or all that were stated.
	Current []string `json:"current"`
	// Hashes counts the running VMs.
	Hashes   []Tally `json:"hashes"`
	Running  int     `json:"running"`
	Outdated int     `json:"outdated"`
}

func isBroken(config format.Config) bool { return config.Problem != "" || config.Fallback != "" }

func configsOf(boots []Boot, events []Event, stated []string) Configs {
	running := filter(boots, Boot.runs)
	configs := Configs{
		Broken:        filter(running, func(b Boot) bool { return isBroken(b.Config) }),
		Images:        tally(running, func(b Boot) string { return b.VM.Image }),
		AgentVersions: tally(running, func(b Boot) string { return b.AgentVersion }),
		Outdated:      []Outdated{}, BrokenAtEvents: []BrokenAtEvent{}, Sets: []ConfigSet{},
	}
	for _, e := range events {
		if e.TookVM() && isBroken(e.Config) {
			configs.BrokenAtEvents = append(configs.BrokenAtEvents, BrokenAtEvent{e.ref(), e.Config})
		}
	}
	alike := map[string][]Boot{}
	for _, b := range boots {
		set := setOf(b)
		key := fmt.Sprintf("%q %q", set.Group, set.Handlers)
		alike[key] = append(alike[key], b)
	}
	for _, key := range slices.Sorted(maps.Keys(alike)) {
		if set, outdated := compare(alike[key], stated); set.Running > 0 {
			configs.Sets, configs.Outdated = append(configs.Sets, set), append(configs.Outdated, outdated...)
		}
	}
	slices.SortStableFunc(configs.Sets, func(a, b ConfigSet) int { return cmp.Or(b.Outdated-a.Outdated, b.Running-a.Running) })
	slices.SortStableFunc(configs.Outdated, func(a, b Outdated) int { return a.ConfigSince.Compare(b.ConfigSince) })
	return configs
}

func setOf(b Boot) ConfigSet {
	if b.VM.Group != "" {
		return ConfigSet{Group: b.VM.Group}
	}
	return ConfigSet{Handlers: slices.Compact(slices.Sorted(slices.Values(b.note.Handlers)))}
}

// compare takes the boots of one set.
func compare(boots []Boot, stated []string) (set ConfigSet, outdated []Outdated) {
	running := filter(boots, Boot.runs)
	set = setOf(boots[0])
	set.Running, set.Hashes = len(running), tally(running, func(b Boot) string { return b.Config.Hash })
	// What is left of a broken config has a hash that nobody chose.
	chosen := filter(boots, func(b Boot) bool { return b.Config.Fallback == "" || b.Config.Fallback == "last-good" })
	running = filter(chosen, Boot.runs)
	matches := strings.HasPrefix
	if set.Current = stated; len(stated) == 0 {
		set.Current = lastTaken(tally(running, func(b Boot) string { return b.Config.Hash }), chosen)
		matches = func(hash, current string) bool { return hash == current }
	}
	for _, b := range running {
		if b.Config.ChangeWaits || len(set.Current) > 0 && !slices.ContainsFunc(set.Current, func(current string) bool { return matches(b.Config.Hash, current) }) {
			outdated = append(outdated, Outdated{b, set.Current})
		}
	}
	set.Outdated = len(outdated)
	return set, outdated
}

// lastTaken gives the hash in use that a VM has most recently changed or booted to, if any is in use.
// So a rollback shows with the first VM that it reaches. The boots that have ended count too.
func lastTaken(inUse []Tally, boots []Boot) []string {
	taken, hashOf := map[string]time.Time{}, map[event.Instance]string{}
	for _, b := range slices.SortedStableFunc(slices.Values(boots), func(a, b Boot) int { return startOf(*a.note).Compare(startOf(*b.note)) }) {
		hash, start := b.Config.Hash, startOf(*b.note)
		since, hadIt := cmp.Or(b.ConfigSince, start), false
		for _, identity := range identities(b.VM.Instance) {
			hadIt, hashOf[identity] = hadIt || hashOf[identity] == hash, hash
		}
		// A VM that boots again on what it had, or that runs this in place of another, has chosen nothing.
		isChosen := (!hadIt || since.Sub(start) > firstNoteWithin) && b.Config.Fallback == "" && !b.Config.ChangeWaits
		if isChosen && since.After(taken[hash]) {
			taken[hash] = since
		}
	}
	if inUse = filter(inUse, func(t Tally) bool { return t.Name != "" }); len(inUse) == 0 {
		return []string{}
	}
	return []string{slices.MaxFunc(inUse, func(a, b Tally) int { return taken[a.Name].Compare(taken[b.Name]) }).Name}
}
