package triage

import (
	"path"
	"slices"

	"spot-agent/internal/units"
)

const dockerUnit = "docker.service"

var (
	// foundations are the targets that the base system is ordered before.
	foundations = []string{
		"sysinit.target", "basic.target", "local-fs.target", "remote-fs-pre.target", "remote-fs.target", "time-sync.target",
		"network-pre.target", "network.target", "network-online.target", "nss-lookup.target", "nss-user-lookup.target",
	}
	// baseServices are the rest of it, which say so in no way that systemd shows.
	baseServices = []string{
		units.Agent, units.Guard, units.ShutdownScripts, "systemd-*", "dbus.service", "dbus-broker.service", "polkit.service",
		"syslog.service", "rsyslog.service", "wg-quick@*", "strongswan*", "ipsec.service", "google-guest-agent*",
	}
	// baseDevices are open in a process that serves a mount or a tunnel.
	baseDevices = []string{"/dev/fuse", "/dev/net/tun"}
	// wholeSystem are the targets that every service is part of.
	wholeSystem = []string{"multi-user.target", "graphical.target"}
)

const dnsPort = 53

// graph is who needs whom.
type graph struct {
	inventory units.Inventory
	machine   *machine
	// ids gives a unit's own name for an alias of it, or for its socket.
	ids map[string]string
}

func newGraph(inventory units.Inventory, m *machine) graph {
	g := graph{inventory, m, map[string]string{}}
	for name, unit := range inventory {
		for _, alias := range slices.Concat(unit.Names, unit.TriggeredBy) {
			g.ids[alias] = name
		}
	}
	return g
}

func (g graph) id(name string) string {
	if id, known := g.ids[name]; known {
		return id
	}
	return name
}

func isWorkload(name string) bool { return path.Ext(name) == ".service" || path.Ext(name) == ".scope" }

// withParts adds the units that a mere group, such as Debian's postgresql.service, stands for.
func (g graph) withParts(name string) []string {
	return append([]string{g.id(name)}, g.inventory[g.id(name)].ConsistsOf...)
}

// base returns the units that any handler may need, and those whose stop would stop them.
func (g graph) base() map[string]bool {
	m := g.machine
	queue := []string{m.processes[m.agent].unit}
	for name, unit := range g.inventory {
		isNamed := func(pattern string) bool { matches, _ := path.Match(pattern, name); return matches }
		isFoundation := func(later string) bool { return slices.Contains(foundations, later) || path.Ext(later) == ".mount" }
		if isWorkload(name) && (slices.ContainsFunc(baseServices, isNamed) || slices.ContainsFunc(unit.Before, isFoundation)) {
			queue = append(queue, name)
		}
	}
	for _, p := range m.processes {
		if slices.ContainsFunc(baseDevices, func(device string) bool { return len(p.files[device]) > 0 }) {
			queue = append(queue, p.unit)
		}
	}
	for _, l := range m.listeners {
		if l.port == dnsPort {
			queue = append(queue, m.unitsOf(l.pids)...)
		}
	}
	return g.reach(queue, nil, func(name string) []string { return append(engineOf(name), g.inventory[name].Requires...) })
}

// close adds all that the units depend on or are clients of. It ends at the base
// system, to which everything is connected.
func (g graph) close(used []string, base map[string]bool) map[string]bool {
	servers := map[string][]string{}
	for _, link := range g.machine.links {
		client := g.machine.processes[link.client].unit
		servers[client] = append(servers[client], g.machine.processes[link.server].unit)
	}
	return g.reach(used, base, func(name string) []string {
		unit := g.inventory[name]
		if slices.Contains(wholeSystem, name) {
			return nil
		}
		return slices.Concat(unit.Requires, unit.Wants, unit.After, servers[name], engineOf(name))
	})
}

// reach follows next from each unit in queue, and leaves out those in except.
func (g graph) reach(queue []string, except map[string]bool, next func(string) []string) map[string]bool {
	reached := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		if name := g.id(queue[0]); name != "" && !reached[name] && !except[name] {
			reached[name] = true
			queue = append(queue, next(name)...)
		}
	}
	return reached
}

func engineOf(unit string) []string {
	if containerOf(unit) == "" {
		return nil
	}
	return []string{dockerUnit}
}

// containerRunners lists the units whose stop may be a "docker stop" or a "compose down".
func (g graph) containerRunners() (runners []string) {
	for name, unit := range g.inventory {
		if isWorkload(name) && slices.Contains(slices.Concat(unit.Requires, unit.After), dockerUnit) {
			runners = append(runners, name)
		}
	}
	return runners
}
