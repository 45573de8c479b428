package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
)

// Container is one entry of the engine's list.
type Container struct {
	ID     string            `json:"id"`
	Name   string            `json:"name"`
	Labels map[string]string `json:"-"`
}

// Details is what the engine knows of one container.
type Details struct {
	State struct {
		Running    bool
		Pid        int
		FinishedAt time.Time
	}
	Config struct {
		StopSignal string
		// StopTimeout is in seconds. It is nil unless given, and negative for no limit.
		StopTimeout *int
	}
	HostConfig struct {
		AutoRemove    bool
		RestartPolicy struct{ Name string }
	}
}

// Running lists the containers that run, oldest first.
func (e *Engine) Running(ctx context.Context) ([]Container, error) {
	return e.list(ctx, "/containers/json")
}

// All lists the containers that have stopped too.
func (e *Engine) All(ctx context.Context) ([]Container, error) {
	return e.list(ctx, "/containers/json?all=1")
}

func (e *Engine) list(ctx context.Context, path string) (containers []Container, err error) {
	var entries []struct {
		ID     string
		Names  []string
		Labels map[string]string
	}
	if err := e.get(ctx, path, &entries); err != nil {
		return nil, err
	}
	for _, entry := range slices.Backward(entries) {
		// Its own name is "/web". A link adds one such as "/other/alias".
		if i := slices.IndexFunc(entry.Names, func(name string) bool { return strings.LastIndex(name, "/") == 0 }); i >= 0 {
			containers = append(containers, Container{entry.ID, entry.Names[i][1:], entry.Labels})
		}
	}
	return containers, nil
}

// Inspect returns a container's details.
func (e *Engine) Inspect(ctx context.Context, c Container) (details Details, err error) {
	err = e.get(ctx, c.path("json"), &details)
	return details, err
}

// MainProcess returns a container's first process, as this machine knows it.
func (e *Engine) MainProcess(ctx context.Context, c Container) (proc.Process, error) {
	details, err := e.Inspect(ctx, c)
	if errors.Is(err, ErrRemoved) || err == nil && details.State.Pid == 0 {
		return proc.Process{}, proc.ErrNotRunning
	} else if err != nil {
		return proc.Process{}, err
	}
	// The number is the engine's. In another PID namespace it is a stranger's.
	main, err := proc.Find(details.State.Pid)
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", details.State.Pid))
	if err != nil || !strings.Contains(string(cgroups), c.ID) {
		return proc.Process{}, fmt.Errorf("the agent cannot see its process %d: it has just ended, or the agent is not in the engine's PID namespace", details.State.Pid)
	}
	return main, nil
}

// Watch returns a function that waits for the container's exit status, and that
// must be called. It works even for a container that is removed as it exits.
func (e *Engine) Watch(ctx context.Context, c Container) (await func() (int, error), err error) {
	body, err := e.open(ctx, http.MethodPost, c.path("wait"))
	if err != nil {
		return nil, err
	}
	return func() (int, error) {
		var exit struct{ StatusCode *int }
		if err := read(body, &exit); err != nil {
			return 0, err
		} else if exit.StatusCode == nil {
			return 0, errors.New("the Docker engine did not tell its exit status")
		}
		return *exit.StatusCode, nil
	}, nil
}

// Stop has the engine send the container's stop signal, and SIGKILL after grace,
// which it rounds down to seconds. It succeeds whichever of them worked.
func (e *Engine) Stop(ctx context.Context, c Container, grace time.Duration) error {
	return e.post(ctx, fmt.Sprintf("%s?t=%d", c.path("stop"), grace/time.Second))
}

// Kill sends SIGKILL.
func (e *Engine) Kill(ctx context.Context, c Container) error { return e.post(ctx, c.path("kill")) }

// Start starts a container, unless it runs.
func (e *Engine) Start(ctx context.Context, c Container) error { return e.post(ctx, c.path("start")) }

// AskToStop sends a container its stop signal, and does not wait. It goes past the
// engine, which would take it for a manual stop and keep the container down after a boot.
func AskToStop(ctx context.Context, id string) error {
	engine := Local()
	details, err := engine.Inspect(ctx, Container{ID: id})
	if err != nil {
		return err
	}
	main, err := engine.MainProcess(ctx, Container{ID: id})
	if err != nil {
		return err
	}
	name := strings.TrimPrefix(strings.ToUpper(details.Config.StopSignal), "SIG")
	number, _ := strconv.Atoi(name)
	return main.Signal(cmp.Or(syscall.Signal(number), unix.SignalNum("SIG"+name), syscall.SIGTERM))
}
