package cli

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/job"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/ui/humanize"
)

const (
	jobPoll = 50 * time.Millisecond
	// reloadTime outlasts an event, for which a reload waits.
	reloadTime = 3 * time.Minute
)

func newJobStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start NAME",
		Short: "Start a job's unit, from where the job left off",
		Long: `Starts spot-job@NAME, and waits until the job runs, or has said why it does not. It takes the job
over from any other VM that runs it.`,
		Example: `  sudo spot-agent job start sim
  sudo spot-agent job start sim --again`,
	}
	argument, orders := addJobArgument(cmd), addOrderFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, j, err := argument.find(args[0])
		if err != nil {
			return err
		}
		orders.TakeOver = true
		return startJob(cmd, cfg, j, *orders, func(job.Orders) error {
			return fmt.Errorf("%w: use `spot-agent job exec %s --take-over`, which takes the same flags", manager.ErrNoSystemd, j.Name())
		})
	}
	return cmd
}

// startJob calls withoutSystemd where there are no units.
func startJob(cmd *cobra.Command, cfg *config.Config, j *job.Job, orders job.Orders, withoutSystemd func(job.Orders) error) error {
	ctx, out, stateDir, asked := cmd.Context(), cmd.OutOrStdout(), string(cfg.StateDir), time.Now()
	stored := j.Orders(stateDir)
	switch live, err := j.Look(ctx); {
	case err == nil && live.IsStopping:
		return fmt.Errorf("job %s is being stopped: wait for that", j.Name())
	case err == nil && (orders.Again && !stored.Again || orders.Force):
		return fmt.Errorf("job %s is %s: run `spot-agent job stop %[1]s` first", j.Name(), live.Phase)
	case err == nil:
		fmt.Fprintln(out, humanize.Line(fmt.Sprintf("Job %s is already %s", j.Name(), live.Describe())))
		return nil
	case !errors.Is(err, job.ErrNoKeeper):
		return err
	case !manager.Present():
		if err := reloadDaemon(ctx, cfg); err != nil {
			return err
		}
		return withoutSystemd(orders)
	}
	orders.Origin = stored.Origin
	if err := j.SetOrders(stateDir, orders); err != nil {
		return err
	} else if err := reloadDaemon(ctx, cfg); err != nil {
		return err
	}
	status, err := startUnit(ctx, cfg, j)
	switch {
	case err != nil:
		return err
	case status.Phase == job.Running:
		fmt.Fprintf(out, "Job %s is running. See `sudo spot-agent job logs %[1]s --follow` and `sudo spot-agent job list`.\n", j.Name())
	case status.ExitStatus != nil && !status.Phase.IsLive() && status.Since.Before(asked):
		fmt.Fprintln(out, status.AlreadyFinished())
	case status.Phase == job.Finished || status.Phase.IsLive():
		fmt.Fprintln(out, humanize.Line(fmt.Sprintf("Job %s is %s", j.Name(), status.Describe())))
	default:
		return fmt.Errorf("job %s is %s; see `spot-agent job logs %[1]s`", j.Name(), humanize.Join(": ", string(status.Phase), status.Detail))
	}
	return nil
}

// startUnit returns once the job is past its start, or the unit is down again.
func startUnit(ctx context.Context, cfg *config.Config, j *job.Job) (status job.Status, err error) {
	do := func(operation func(*manager.Manager) error) error { return manager.Do(ctx, operation) }
	if err := do(func(m *manager.Manager) error { return m.StartAtOnce(ctx, j.Unit()) }); err != nil {
		return status, err
	}
	for async.Sleep(ctx, jobPoll) == nil {
		if live, err := j.Look(ctx); err == nil && live.Phase != job.Starting && live.Phase.IsLive() {
			return live.Status, nil
		} else if err != nil && do(func(m *manager.Manager) error { _, err := m.MainPID(ctx, j.Unit()); return err }) != nil {
			return j.Status(ctx, string(cfg.StateDir), event.Instance{}), nil
		}
	}
	return status, errors.New("interrupted; the job goes on starting")
}

// reloadDaemon returns once the daemon, if there is one, runs this config.
func reloadDaemon(ctx context.Context, cfg *config.Config) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTime)
	defer cancel()
	for isTold := false; ; isTold = true {
		status, err := control.AskStatus(ctx, string(cfg.RuntimeDir))
		switch {
		case errors.Is(err, control.ErrNoDaemon):
			return nil
		case err != nil:
			return fmt.Errorf("the daemon has not reloaded: %w", err)
		case status.ConfigDigest == cfg.Digest || cfg.Fallback != nil:
			return nil
		case status.Config != cfg.Path:
			return fmt.Errorf("the daemon in %s runs %s, not %s", cfg.RuntimeDir, status.Config, cfg.Path)
		case !isTold:
			if err := syscall.Kill(status.PID, syscall.SIGHUP); err != nil {
				return err
			}
		}
		// Another `job run` may have changed the files since.
		if cfg, err = config.Load(cfg.Path); err != nil {
			return err
		}
		_ = async.Sleep(ctx, jobPoll) // the next question says so
	}
}
