package action

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/turns"
)

// Unit is the full name of a systemd unit.
type Unit string

// UnmarshalText reads "nginx" as nginx.service.
func (u *Unit) UnmarshalText(text []byte) error {
	name, err := manager.Name(string(text))
	*u = Unit(name)
	return err
}

func (u Unit) describe() string { return string(u) }

func (u Unit) isService() bool { return strings.HasSuffix(string(u), ".service") }

// processes returns the main process.
func (u Unit) processes(ctx context.Context) (found []proc.Process, err error) {
	err = manager.Do(ctx, func(m *manager.Manager) error {
		pid, err := m.MainPID(ctx, string(u))
		if err != nil {
			return err
		}
		main, err := proc.Find(pid)
		if err != nil {
			return fmt.Errorf("%s: %w", u, err)
		}
		found = []proc.Process{main}
		return nil
	})
	return found, err
}

func (u Unit) running(ctx context.Context) error {
	return manager.Do(ctx, func(m *manager.Manager) error { return m.Running(ctx, string(u)) })
}

func (u Unit) list(ctx context.Context) (string, error) {
	var group manager.Group
	err := manager.Do(ctx, func(m *manager.Manager) (err error) {
		if err = m.Running(ctx, string(u)); err == nil {
			group, err = m.Group(ctx, string(u))
		}
		return err
	})
	if err != nil {
		return "", err
	}
	if group.Includes(manager.Own()) {
		return "", fmt.Errorf("cannot wait for %s to stop: %w", u, turns.Skipped("the agent itself runs in it"))
	}
	listed, err := json.Marshal(group)
	return string(listed), err
}

// services returns those among what list has noted.
func (Unit) services(listed string) []string {
	var group manager.Group
	_ = json.Unmarshal([]byte(listed), &group) // stop reports a damaged note
	return servicesAmong(group.Units)
}

func (Unit) stop(ctx context.Context, turn *turns.Turn, listed string) error {
	return withGroup(ctx, turn, listed, "still stopping", "stopped", func(m *manager.Manager, group manager.Group) error {
		return m.Stop(ctx, group)
	})
}

func (Unit) start(ctx context.Context, turn *turns.Turn, listed string) error {
	return withGroup(ctx, turn, listed, "still starting", "started", func(m *manager.Manager, group manager.Group) error {
		return m.Start(ctx, group.Units...)
	})
}

func withGroup(ctx context.Context, turn *turns.Turn, listed, doing, done string, do func(*manager.Manager, manager.Group) error) error {
	var group manager.Group
	if json.Unmarshal([]byte(listed), &group) != nil || len(group.Units) == 0 {
		return fmt.Errorf("the note of what was stopped is damaged: %q", listed)
	}
	names := strings.Join(group.Units, ", ")
	turn.Progress("%s %s", doing, names)
	if err := manager.Do(ctx, func(m *manager.Manager) error { return do(m, group) }); err != nil {
		return err
	}
	turn.Progress("%s %s", done, names)
	return nil
}
