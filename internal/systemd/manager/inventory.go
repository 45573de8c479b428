package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coreos/go-systemd/v22/dbus"
)

// Unit is a running unit's place among the others.
type Unit struct {
	// Names has its aliases too.
	Names []string
	// Requires lists the units whose stop would stop it.
	Requires []string
	Wants    []string
	// After and Before are its order at boot. A shutdown reverses that.
	After, Before []string
	ConsistsOf    []string
	// TriggeredBy lists the sockets, timers and paths that would start it again.
	TriggeredBy []string
	// StopsAtShutdown is false for a unit that a shutdown leaves to its very end.
	StopsAtShutdown bool
	// Early marks one with DefaultDependencies=no, such as those that set up disks.
	Early bool
	// Spent marks a service that has run once, and has nothing to do at its stop.
	Spent bool
}

// Inventory holds the services, scopes and targets that are not down, by name.
type Inventory map[string]Unit

// Inventory takes what it can from an earlier one, since it costs a call for each unit.
func (m *Manager) Inventory(ctx context.Context, earlier Inventory) (Inventory, error) {
	listed, err := m.conn.ListUnitsByPatternsContext(ctx, []string{"active", "activating", "reloading", "deactivating"}, []string{"*.service", "*.scope", "*.target"})
	if err != nil {
		return nil, err
	}
	inventory := Inventory{}
	for _, status := range listed {
		unit, known := earlier[status.Name]
		if !known {
			if unit, err = m.describe(ctx, status); err != nil {
				return nil, err
			}
		}
		inventory[status.Name] = unit
	}
	return inventory, nil
}

func (m *Manager) describe(ctx context.Context, status dbus.UnitStatus) (Unit, error) {
	name := status.Name
	properties, err := m.conn.GetUnitPropertiesContext(ctx, name)
	if err != nil {
		return Unit{}, fmt.Errorf("%s: %w", name, err)
	}
	list := func(keys ...string) (all []string) {
		for _, key := range keys {
			names, _ := properties[key].([]string)
			all = append(all, names...)
		}
		return all
	}
	early := properties["DefaultDependencies"] == false
	return Unit{
		Early: early, Spent: !early && status.SubState == "exited" && m.hasNoStop(ctx, name),
		Names: list("Names"), Requires: list("Requires", "Requisite", "BindsTo", "PartOf", "StopPropagatedFrom"), Wants: list("Wants"),
		After: list("After"), Before: list("Before"), ConsistsOf: list("ConsistsOf"), TriggeredBy: list("TriggeredBy"),
		StopsAtShutdown: slices.Contains(list("Conflicts"), shutdownTarget),
	}, nil
}

func (m *Manager) hasNoStop(ctx context.Context, service string) bool {
	properties, err := m.conn.GetUnitTypePropertiesContext(ctx, service, "Service")
	stop, _ := properties["ExecStop"].([][]any)
	stopPost, _ := properties["ExecStopPost"].([][]any)
	// A script that starts a daemon leaves it in the unit's control group.
	return err == nil && len(stop)+len(stopPost) == 0 && properties["ControlGroup"] == ""
}

// StopOrder sorts units as a shutdown would stop them: each ahead of those that it is after.
func (inv Inventory) StopOrder(names []string) (order []string) {
	seen := map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		if seen[name] {
			return
		}
		seen[name] = true
		for _, later := range inv[name].Before {
			visit(later)
		}
		if slices.Contains(names, name) {
			order = append(order, name)
		}
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		visit(name)
	}
	return order
}

// BeginStop queues a unit's stop, and does not wait.
func (m *Manager) BeginStop(ctx context.Context, unit string) error {
	_, err := m.conn.StopUnitContext(ctx, unit, "replace", nil)
	return err
}

// BeginStart queues a unit's start, and does not wait. It fails rather than cancel a shutdown.
func (m *Manager) BeginStart(ctx context.Context, unit string) error {
	if stopping, err := m.Stopping(ctx); stopping || err != nil {
		return cmp.Or(err, errors.New("the system is shutting down"))
	}
	_, err := m.conn.StartUnitContext(ctx, unit, "replace", nil)
	return err
}

// Active keeps those of the units that are up or on their way up, in the same order.
func (m *Manager) Active(ctx context.Context, names []string) (active []string) {
	states, _ := m.conn.ListUnitsByNamesContext(ctx, names)
	for _, state := range states {
		if !down(state) && state.ActiveState != "deactivating" {
			active = append(active, state.Name)
		}
	}
	return active
}

// HurryStops is for units whose stops a shutdown has queued behind the guard. It
// begins those that have none of the others left to wait for.
func (m *Manager) HurryStops(ctx context.Context, inv Inventory, names []string) {
	for _, name := range names {
		if !slices.ContainsFunc(inv[name].Before, func(first string) bool { return slices.Contains(names, first) }) {
			_ = m.hurry(ctx, name) // if not now, then after the guard
		}
	}
}
