package action

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"

	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/triage"
	"spot-agent/internal/turns"
)

// AddUsage says what must stay up for the action. turn is nil before it has started.
func (a *Action) AddUsage(ctx context.Context, turn *turns.Turn, use *triage.Use) {
	for _, target := range a.currentTargets(ctx, turn) {
		use.PIDs = append(use.PIDs, target.PID)
	}
	use.Stops = a.StoppedUnit()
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
			use.Files = append(use.Files, string(u.File))
		}
	}
}

// currentTargets prefers those that were asked: a server that is leaving may have
// removed its pidfile already.
func (a *Action) currentTargets(ctx context.Context, turn *turns.Turn) (found []proc.Process) {
	var before baseline
	if turn != nil && json.Unmarshal([]byte(turn.Recall(turns.BaselineMemo)), &before) == nil && len(before.Targets) > 0 {
		return processesOf(before.Targets)
	}
	if a.Process != nil {
		found, _ = a.Process.find(ctx) // what is not running needs nothing
	} else if a.Stop != nil && a.Stop.Container != nil {
		found, _ = a.Stop.Container.processes(ctx)
	}
	return found
}

func (c *Command) addUsage(use *triage.Use) {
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
