package handlers

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"

	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/triage"
)

// user is a handler that needs more of the machine than the base system.
type user interface {
	addUsage(ctx context.Context, turn *Turn, use *triage.Use)
}

// HoldsOS reports whether the OS must stand still for the handler. turn is nil before it has started.
func (s *Spec) HoldsOS(turn *Turn) bool {
	h, ok := s.Handler.(interface{ onlySyncs(*Turn) bool })
	return len(s.Uses) > 0 || !ok || !h.onlySyncs(turn)
}

// DeclaredUsage is the part of Usage that `uses` gives. It does not block.
func (s *Spec) DeclaredUsage() triage.Use {
	use := triage.Use{Handler: s.Name}
	for _, name := range s.Uses {
		use.Units = append(use.Units, string(name))
	}
	return use
}

// Usage says what must stay up for the handler. turn is nil before it has started.
func (s *Spec) Usage(ctx context.Context, turn *Turn) triage.Use {
	use := s.DeclaredUsage()
	if h, ok := s.Handler.(user); ok {
		h.addUsage(ctx, turn, &use)
	}
	for _, path := range triage.PidfilesIn(use.Commands) {
		if found, err := proc.FromPidfile(path); err == nil {
			use.PIDs = append(use.PIDs, found.PID)
		}
	}
	return use
}

func (a *action) addUsage(ctx context.Context, turn *Turn, use *triage.Use) {
	for _, target := range a.currentTargets(ctx, turn) {
		use.PIDs = append(use.PIDs, target.PID)
	}
	use.Stops = string(a.stoppedUnit())
	a.Command.addUsage(use)
	a.HTTP.addUsage(use)
	if u := a.Until; u != nil {
		u.Command.addUsage(use)
		u.HTTP.addUsage(use)
		use.Polls = u.Command != nil && turn != nil
		if u.Connections != 0 {
			use.Ports = append(use.Ports, uint64(u.Connections))
		}
		if u.File != "" {
			use.Files = append(use.Files, realPath(string(u.File)))
		}
	}
}

// currentTargets prefers those that were asked: a server that is leaving may have
// removed its pidfile already.
func (a *action) currentTargets(ctx context.Context, turn *Turn) (found []proc.Process) {
	var before scene
	if turn != nil && json.Unmarshal([]byte(turn.recall(sceneMemo)), &before) == nil && len(before.Targets) > 0 {
		return processesOf(before.Targets)
	}
	if a.Process != nil {
		found, _ = a.Process.find(ctx) // what is not running needs nothing
	} else if a.Stop != nil && a.Stop.Container != nil {
		found, _ = a.Stop.Container.processes(ctx)
	}
	return found
}

func (c *command) addUsage(use *triage.Use) {
	if c != nil {
		use.Commands = append(use.Commands, strings.Join(c.args, " "))
	}
}

func (r *request) addUsage(use *triage.Use) {
	if r == nil {
		return
	}
	if r.Socket != "" {
		use.Sockets = append(use.Sockets, string(r.Socket))
	} else if server, err := url.Parse(r.server); err == nil && triage.IsThisMachine(server.Hostname()) {
		port, _ := strconv.ParseUint(cmp.Or(server.Port(), map[string]string{"http": "80", "https": "443"}[server.Scheme]), 10, 16)
		use.Ports = append(use.Ports, port)
	}
}

// A writer that is stopped would change the folder under its sync or upload.
func (h *checkpoint) addUsage(ctx context.Context, turn *Turn, use *triage.Use) {
	if h.action.addUsage(ctx, turn, use); h.Path != "" {
		use.Files = append(use.Files, realPath(string(h.Path)))
	}
}

// A drain that names no server is there for whichever the load balancer still sends to.
func (h *drain) addUsage(ctx context.Context, turn *Turn, use *triage.Use) {
	h.action.addUsage(ctx, turn, use)
	use.Servers = h.idle()
}

// nodeUnits run the pods that an eviction waits for.
var nodeUnits = []string{"kubelet.service", "containerd.service", "crio.service", "docker.service", "cri-docker.service", "k3s.service", "k3s-agent.service", "rke2-agent.service"}

func (h *kubernetes) addUsage(ctx context.Context, turn *Turn, use *triage.Use) {
	h.action.addUsage(ctx, turn, use)
	use.Units = append(use.Units, nodeUnits...)
}
