// Package triage decides which units must wait for the handlers that have not
// ended, and which may stop. Near the power cut, that is what keeps one slow handler
// from costing every other service its time to save.
//
// A unit waits if a handler uses it, if one that waits depends on it or is its
// client, or if it belongs to the base system.
package triage

import (
	"maps"
	"slices"
	"time"

	"spot-agent/internal/units"
)

// Lead is how long before the power cut the units that no handler uses are stopped.
const Lead = 15 * time.Second

// Use is what one handler's config and targets say that it needs.
type Use struct {
	Handler string
	// Units must stay up for it.
	Units []string
	// PIDs and Stops are its targets: the processes that it asks, and the unit that it stops.
	PIDs  []int
	Stops string
	// Ports and Sockets are where it reaches a server on this machine.
	Ports   []uint64
	Sockets []string
	// Commands holds the text of each command. What one does cannot be known in full.
	Commands []string
	// Polls says that it runs one of them again and again, too briefly to be seen.
	Polls bool
	// Files are paths or patterns whose writers it waits for.
	Files []string
	// Servers is set for a handler that gives any server time to finish its requests.
	Servers bool
}

// Verdict divides the units that a shutdown stops.
type Verdict struct {
	// Held has, for each unit that waits, the first handler that it waits for.
	// The base system is not listed.
	Held map[string]string
	// Stop is in the order in which to stop them.
	Stop []string
	// Containers holds the IDs of those that may stop, although their engine waits.
	Containers []string
}

// Decide uses the survey's latest look.
func (s *Survey) Decide(inventory units.Inventory, uses []Use) Verdict {
	g := newGraph(inventory, s.machine)
	base := g.base()
	verdict := Verdict{Held: map[string]string{}}
	mayReachContainers := false
	for _, use := range uses {
		used := g.close(s.usedBy(use, g), base)
		for unit := range used {
			if verdict.Held[unit] == "" && (inventory[unit].StopsAtShutdown && isWorkload(unit) || containerOf(unit) != "") {
				verdict.Held[unit] = use.Handler
			}
		}
		// With "docker exec", a command works in a container that nothing connects it to.
		mayReachContainers = mayReachContainers || used[dockerUnit] && len(use.Commands) > 0
	}
	for name, unit := range inventory {
		if isWorkload(name) && unit.StopsAtShutdown && !base[name] && verdict.Held[name] == "" && containerOf(name) == "" {
			verdict.Stop = append(verdict.Stop, name)
		}
	}
	verdict.Stop = inventory.StopOrder(verdict.Stop)
	if engine := verdict.Held[dockerUnit]; engine != "" {
		for _, unit := range s.machine.containers() {
			if verdict.Held[unit] == "" && mayReachContainers {
				verdict.Held[unit] = engine
			} else if verdict.Held[unit] == "" {
				verdict.Containers = append(verdict.Containers, containerOf(unit))
			}
		}
	}
	return verdict
}

// HeldFor lists the units that wait for a handler.
func (v Verdict) HeldFor(handler string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Held)), func(unit string) bool { return v.Held[unit] != handler })
}

// usedBy lists the units that a handler uses directly.
func (s *Survey) usedBy(use Use, g graph) (used []string) {
	m := s.machine
	targets := m.unitsOf(m.targetsOf(use))
	if use.Stops != "" {
		targets = append(targets, g.withParts(use.Stops)...)
	}
	for _, name := range use.Units {
		used = append(used, g.withParts(name)...)
	}
	// A target's clients count, such as the proxy in front of a server that is draining.
	// A server's other clients do not.
	for _, link := range m.links {
		if slices.Contains(targets, m.processes[link.server].unit) {
			used = append(used, m.processes[link.client].unit)
		}
	}
	if slices.ContainsFunc(targets, func(unit string) bool { return containerOf(unit) != "" }) {
		used = append(used, g.containerRunners()...)
	}
	commands := m.commandsOf(use.Handler)
	used = append(used, m.serversOf(append(commands, m.agent))...)
	used = append(used, m.unitsOf(slices.Concat(commands, m.ancestors(use.PIDs), m.writersOf(use.Files)))...)
	used = append(used, m.mentionedIn(use.Commands)...)
	for _, l := range m.listeners {
		if use.Servers && l.public {
			used = append(used, m.unitsOf(l.pids)...)
		}
	}
	return slices.Concat(targets, used, s.reachedBy(use.Handler))
}

// targetsOf lists the processes that do a handler's work for it.
func (m *machine) targetsOf(use Use) []int {
	pids := append(m.family(use.PIDs), m.where(func(_ int, p process) bool { return p.unit != "" && p.unit == use.Stops })...)
	for _, l := range m.listeners {
		if l.port != 0 && slices.Contains(use.Ports, l.port) || slices.Contains(use.Sockets, l.path) {
			pids = append(pids, l.pids...)
		}
	}
	// systemd listens for a service that it starts on demand.
	return slices.DeleteFunc(pids, func(pid int) bool { return pid == 1 })
}
