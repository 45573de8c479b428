package triage

import (
	"cmp"
	"path"
	"slices"

	"spot-agent/internal/systemd/manager"
)

const dockerUnit = "docker.service"

var (
	// foundations are the targets that the base system is ordered before.
	foundations = []string{
		"sysinit.target", "basic.target", "local-fs-pre.target", "local-fs.target", "remote-fs-pre.target", "remote-fs.target", "time-sync.target",
		"network-pre.target", "network.target", "network-online.target", "nss-lookup.target", "nss-user-lookup.target",
	}
	// baseServices are the rest of it, which say so in no way that systemd shows.
	baseServices = []string{
		manager.Agent, manager.Guard, manager.ShutdownScripts, "systemd-*", "dbus.service", "dbus-broker.service", "polkit.service",
		"syslog.service", "rsyslog.service", "wg-quick@*", "strongswan*", "ipsec.service", "google-guest-agent*", "nvidia-*",
	}
	// sharedDevices are open in a process that serves a mount or a tunnel.
	sharedDevices = []string{"/dev/fuse", "/dev/net/tun"}
	// catalogues are targets that list every unit of a kind, needed or not.
	catalogues = []string{"multi-user.target", "graphical.target", "sockets.target", "timers.target", "paths.target"}
)

const dnsPort = 53

// graph is who needs whom.
type graph struct {
	inventory manager.Inventory
	machine   *machine
	// ids gives a unit's own name for an alias of it, or for its socket.
	ids map[string]string
	// servers has the units that each one has a connection to.
	servers map[string][]string
}

func newGraph(inventory manager.Inventory, m *machine) graph {
	g := graph{inventory, m, map[string]string{}, map[string][]string{}}
	for _, link := range m.links {
		client := m.processes[link.client].unit
		g.servers[client] = append(g.servers[client], m.processes[link.server].unit)
	}
	for name, unit := range inventory {
		for _, alias := range slices.Concat(unit.Names, unit.TriggeredBy) {
			g.ids[alias] = name
		}
	}
	return g
}

func (g graph) id(name string) string { return cmp.Or(g.ids[name], name) }

func isWorkload(name string) bool { return path.Ext(name) == ".service" || path.Ext(name) == ".scope" }

// withParts adds the units that a mere group, such as Debian's postgresql.service, stands for.
func (g graph) withParts(name string) []string {
	return append([]string{g.id(name)}, g.inventory[g.id(name)].ConsistsOf...)
}

// base returns the units that are never stopped early, and those whose stop would stop them.
func (g graph) base() map[string]bool {
	queue := []string{"init.scope", g.machine.processes[g.machine.agent].unit}
	for name, unit := range g.inventory {
		isNamed := func(pattern string) bool { matches, _ := path.Match(pattern, name); return matches }
		isFoundation := func(later string) bool { return slices.Contains(foundations, later) || path.Ext(later) == ".mount" }
		if path.Ext(name) == ".service" && (unit.Early || slices.ContainsFunc(baseServices, isNamed) || slices.ContainsFunc(unit.Before, isFoundation)) {
			queue = append(queue, name)
		}
	}
	return g.reach(queue, nil, g.required)
}

// shared lists the servers of mounts, tunnels and names, which any handler may be
// using with nothing to show it.
func (g graph) shared() []string {
	m := g.machine
	pids := m.where(func(_ int, p process) bool {
		return slices.ContainsFunc(sharedDevices, func(device string) bool { return len(p.files[device]) > 0 })
	})
	for _, l := range m.listeners {
		if l.port == dnsPort {
			pids = append(pids, l.pids...)
		}
	}
	return m.unitsOf(pids)
}

// required lists the units whose stop would stop this one.
func (g graph) required(name string) []string { return g.inventory[name].Requires }

// needed lists what a unit depends on or is a client of.
func (g graph) needed(name string) []string {
	if slices.Contains(catalogues, name) || slices.Contains(foundations, name) {
		return nil
	}
	unit := g.inventory[name]
	return slices.Concat(unit.Requires, unit.Wants, unit.After, g.servers[name])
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

// containerRunners lists the units whose stop may be a "docker stop" or a "compose down".
func (g graph) containerRunners() (runners []string) {
	for name, unit := range g.inventory {
		if isWorkload(name) && slices.Contains(slices.Concat(unit.Requires, unit.After), dockerUnit) {
			runners = append(runners, name)
		}
	}
	return runners
}
