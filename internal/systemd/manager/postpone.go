package manager

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

const shutdownTarget = "shutdown.target"

// shutdownGoals are the units whose start is a shutdown, each ahead of those that it pulls in.
var shutdownGoals = []string{
	"poweroff.target", "reboot.target", "halt.target", "kexec.target", "soft-reboot.target", "exit.target",
	"systemd-poweroff.service", "systemd-reboot.service", "systemd-halt.service", "systemd-kexec.service", "systemd-soft-reboot.service",
	shutdownTarget,
}

// ShutdownGoal returns the unit that the shutdown under way is to reach, or "" if there is none.
func (m *Manager) ShutdownGoal(ctx context.Context) (string, error) {
	jobs, err := m.conn.ListJobsContext(ctx)
	best := len(shutdownGoals)
	for _, job := range jobs {
		if i := slices.Index(shutdownGoals, job.Unit); i >= 0 && job.JobType == "start" {
			best = min(best, i)
		}
	}
	if best == len(shutdownGoals) {
		return "", err
	}
	return shutdownGoals[best], nil
}

// ContinueShutdown queues a shutdown that ShutdownGoal found, in such a way that
// no start of a unit can cancel it.
func (m *Manager) ContinueShutdown(ctx context.Context, goal string) error {
	if !slices.Contains(shutdownGoals, goal) {
		return errors.New(goal + " is no shutdown")
	}
	_, err := m.conn.StartUnitContext(ctx, goal, "replace-irreversibly", nil)
	return err
}

// cleared counts this process's calls of ClearJobs.
var cleared struct {
	sync.Mutex
	times int
}

func timesCleared() int {
	cleared.Lock()
	defer cleared.Unlock()
	return cleared.times
}

// ClearJobs empties systemd's queue in one step. A stop that has begun goes on.
func (m *Manager) ClearJobs(ctx context.Context) error {
	cleared.Lock()
	defer cleared.Unlock()
	cleared.times++
	return m.bus.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1").CallWithContext(ctx, "org.freedesktop.systemd1.Manager.ClearJobs", 0).Err
}

// AwaitedStops lists the units that a running "systemctl stop" names. systemd
// does not tell which jobs have a caller.
func AwaitedStops() (names []string) {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if program, _ := process.Comm(); program != "systemctl" {
			continue
		}
		// Anyone can start such a process, but only root's can have asked for the stop.
		if status, err := process.NewStatus(); err == nil && status.UIDs[0] == 0 && status.UIDs[1] == 0 {
			args, _ := process.CmdLine()
			names = append(names, stopArguments(args)...)
		}
	}
	return names
}

func stopArguments(args []string) (names []string) {
	verb := slices.Index(args, "stop")
	if verb < 0 || slices.Contains(args, "--user") {
		return nil
	}
	for _, arg := range args[verb+1:] {
		if name, err := Name(arg); err == nil && !strings.HasPrefix(arg, "-") {
			names = append(names, name)
		}
	}
	return names
}
