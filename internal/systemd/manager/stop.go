package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"spot-agent/internal/async"

	"github.com/coreos/go-systemd/v22/dbus"
)

// stoppedWith are the properties that list what systemd stops along with a unit.
var stoppedWith = []string{"RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"}

// Group is a unit and the running units that systemd stops with it.
// Some units, such as Debian's postgresql.service, are nothing but such a group.
type Group struct {
	// Units has the unit that was asked for first.
	Units []string `json:"units"`
	// Outlasts lists, for each unit, those of the group that stop before it.
	Outlasts map[string][]string `json:"outlasts"`
}

// Group finds out what stopping a unit would stop.
func (m *Manager) Group(ctx context.Context, unit string) (Group, error) {
	g := Group{Outlasts: map[string][]string{}}
	seen := map[string]bool{}
	for queue := []string{unit}; len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		properties, err := m.conn.GetUnitPropertiesContext(ctx, queue[0])
		if err != nil {
			return Group{}, fmt.Errorf("%s: %w", queue[0], err)
		}
		id, _ := properties["Id"].(string) // the name may be an alias
		seen[queue[0]], seen[id] = true, true
		if state := properties["ActiveState"]; len(g.Units) == 0 || state != "inactive" && state != "failed" {
			g.Units = append(g.Units, id)
			g.Outlasts[id], _ = properties["Before"].([]string)
		}
		for _, name := range stoppedWith {
			more, _ := properties[name].([]string)
			queue = append(queue, more...)
		}
	}
	for id, before := range g.Outlasts {
		g.Outlasts[id] = slices.DeleteFunc(before, func(other string) bool { return !slices.Contains(g.Units, other) })
	}
	return g, nil
}

// Includes reports whether any of the units is in the group.
func (g Group) Includes(units []string) bool {
	return slices.ContainsFunc(units, func(unit string) bool { return slices.Contains(g.Units, unit) })
}

// Stop stops a group and waits for all of it. It fails if a service did not end
// well, as when systemd had to kill it. When ctx ends, the stop goes on unwatched.
func (m *Manager) Stop(ctx context.Context, g Group) error {
	for {
		before := timesCleared()
		// ClearJobs takes this stop out of the queue along with the shutdown's.
		if err := m.stopOnce(ctx, g); err == nil || timesCleared() == before {
			return err
		}
	}
}

func (m *Manager) stopOnce(ctx context.Context, g Group) error {
	if err := m.BeginStop(ctx, g.Units[0]); err != nil {
		if stopped := m.Running(ctx, g.Units[0]); !errors.Is(stopped, ErrNotFound) {
			return fmt.Errorf("%s: %w", g.Units[0], err)
		}
	}
	var failures []error
	left := slices.Clone(g.Units)
	for begun := map[string]bool{}; ; {
		states, err := m.conn.ListUnitsByNamesContext(ctx, left)
		if err != nil {
			return stillUp(ctx, left, err)
		}
		waiting := map[string]bool{}
		left = left[:0]
		for _, state := range states {
			switch {
			case state.ActiveState == "failed":
				failures = append(failures, m.failure(ctx, state.Name))
			case down(state):
			case state.JobType != "stop" && state.ActiveState != "deactivating":
				failures = append(failures, fmt.Errorf("%s is running: its stop was cancelled, or something started it again", state.Name))
			default:
				left = append(left, state.Name)
				waiting[state.Name] = state.ActiveState != "deactivating"
			}
		}
		if len(left) == 0 {
			return errors.Join(failures...)
		}
		// During a shutdown each stop job waits for the guard, which waits for the
		// handlers. Take the jobs out of that queue, in the group's own order.
		for _, unit := range slices.Sorted(maps.Keys(waiting)) {
			due := !slices.ContainsFunc(g.Outlasts[unit], func(first string) bool { return slices.Contains(left, first) })
			if waiting[unit] && due && !begun[unit] {
				stopping, _ := m.Stopping(ctx)
				begun[unit] = stopping && m.hurry(ctx, unit) == nil
			}
		}
		if err := async.Sleep(ctx, lookAgain); err != nil {
			return stillUp(ctx, left, err)
		}
	}
}

func stillUp(ctx context.Context, left []string, err error) error {
	if ctx.Err() != nil {
		err = ctx.Err() // the connection closes with ctx, and blames itself
	}
	return fmt.Errorf("%s has not stopped: %w", strings.Join(left, ", "), err)
}

// failure explains why a unit that was stopped is in the failed state.
func (m *Manager) failure(ctx context.Context, unit string) error {
	// Only a service has these; for another unit the message is just less exact.
	service, _ := m.conn.GetUnitTypePropertiesContext(ctx, unit, "Service")
	result, _ := service["Result"].(string)
	switch {
	case result == "timeout":
		return fmt.Errorf("%s did not stop within its TimeoutStopSec, and systemd killed it", unit)
	case result == "exit-code" && service["ExecMainStatus"] == int32(128+syscall.SIGTERM):
		return nil // how the JVM and many others say that they obeyed SIGTERM
	case result != "":
		return fmt.Errorf("%s failed while stopping (%s): see journalctl -u %[1]s", unit, result)
	}
	return fmt.Errorf("%s failed while stopping: see journalctl -u %[1]s", unit)
}

// AwaitDown returns true once none of the units is running, or false when ctx
// ends. Each look has its own connection: systemd copies every change of every
// unit to each one that is open, which slows a shutdown by seconds.
func AwaitDown(ctx context.Context, names []string) bool {
	for ctx.Err() == nil {
		var states []dbus.UnitStatus
		err := Do(ctx, func(m *Manager) (err error) {
			states, err = m.conn.ListUnitsByNamesContext(ctx, names)
			return err
		})
		if err == nil && !slices.ContainsFunc(states, func(s dbus.UnitStatus) bool { return !down(s) }) {
			return true
		}
		_ = async.Sleep(ctx, 5*lookAgain)
	}
	return false
}
