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

	"spot-agent/internal/systemd/manager"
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
func (s *Survey) Decide(inventory manager.Inventory, uses []Use) Verdict {
	g := newGraph(inventory, s.machine)
	base := g.base()
	verdict := Verdict{Held: map[string]string{}}
	for _, use := range uses {
		for unit := range s.heldFor(use, g, base) {
			if verdict.Held[unit] == "" && (inventory[unit].StopsAtShutdown && isWorkload(unit) || containerOf(unit) != "") {
				verdict.Held[unit] = use.Handler
			}
		}
	}
	for name, unit := range inventory {
		if isWorkload(name) && unit.StopsAtShutdown && !unit.Spent && !base[name] && verdict.Held[name] == "" && containerOf(name) == "" {
			verdict.Stop = append(verdict.Stop, name)
		}
	}
	verdict.Stop = inventory.StopOrder(verdict.Stop)
	for _, unit := range s.machine.containers() {
		if verdict.Held[dockerUnit] != "" && verdict.Held[unit] == "" {
			verdict.Containers = append(verdict.Containers, containerOf(unit))
		}
	}
	return verdict
}

// heldFor leaves out the base system, and does not look past it: everything is connected to that.
func (s *Survey) heldFor(use Use, g graph, base map[string]bool) map[string]bool {
	m := s.machine
	targets := m.unitsOf(m.targetsOf(use))
	if use.Stops != "" {
		targets = append(targets, g.withParts(use.Stops)...)
	}
	// The agent may upload through a local proxy. Its calls to the engine are about its targets.
	agents := slices.DeleteFunc(m.serversOf([]int{m.agent}), func(unit string) bool { return unit == dockerUnit })
	used := slices.Concat(targets, agents, g.shared(), s.reachedBy(use.Handler), m.touchedBy(use))
	for _, name := range use.Units {
		used = append(used, g.withParts(name)...)
	}
	held := g.reach(used, base, g.needed)
	// Whoever uses the engine may be working in any container: "docker run" in a
	// unit, "docker exec" in a command, or a request to a published port.
	if held[dockerUnit] {
		used = append(used, m.containers()...)
	}
	if held[dockerUnit] || slices.ContainsFunc(m.containers(), func(unit string) bool { return held[unit] }) {
		held = g.reach(slices.Concat(used, g.containerRunners(), []string{dockerUnit}), base, g.needed)
	}
	// A target's clients wait too, such as the proxy in front of a server that is
	// draining. Their other servers do not: a client may be a monitor of them all.
	var clients []string
	for _, link := range m.links {
		if slices.Contains(targets, m.processes[link.server].unit) {
			clients = append(clients, m.processes[link.client].unit)
		}
	}
	maps.Copy(held, g.reach(clients, base, g.required))
	return held
}

// HeldFor lists the units that wait for a handler.
func (v Verdict) HeldFor(handler string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Held)), func(unit string) bool { return v.Held[unit] != handler })
}

// touchedBy lists the units that a handler is using at this moment, beside its targets.
func (m *machine) touchedBy(use Use) []string {
	commands := m.commandsOf(use.Handler)
	pids := slices.Concat(commands, m.ancestors(use.PIDs), m.writersOf(use.Files))
	for _, l := range m.listeners {
		if use.Servers && l.public {
			pids = append(pids, l.pids...)
		}
	}
	// What a script file runs shows only in its processes.
	texts := slices.Clone(use.Commands)
	for _, pid := range commands {
		texts = append(texts, m.processes[pid].commandLine)
	}
	return slices.Concat(m.unitsOf(pids), m.serversOf(commands), m.mentionedIn(texts))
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
