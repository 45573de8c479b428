package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/job"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
)

func newJobStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop NAME",
		Short: "Save a job as a notice would, and stop it",
		Long: `The job stays stopped on this VM, across boots too, until "job start" or the same "job run".
If the job has freeze and its dump fails, it is left running.

The exit status is 1 if the job was left running, or has stopped without being saved.`,
		Example: "  sudo spot-agent job stop sim",
	}
	argument, force := addJobArgument(cmd), addStopForceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, j, err := argument.find(args[0])
		if err != nil {
			return err
		}
		status, isUnsaved, err := stopJob(cmd.Context(), cfg, j, *force)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), humanize.Line(fmt.Sprintf("Job %s is %s", j.Name(), status.Describe())))
		return fellShortIf(isUnsaved)
	}
	return cmd
}

func addStopForceFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("force", false, "stop it even if it cannot be frozen, or in a dry run, which loses its work since its last save")
}

// tryDump takes an image that the job runs on from. The one that ends it then has little to add.
func tryDump(ctx context.Context, cfg *config.Config, j *job.Job) error {
	if live, err := j.Look(ctx); err != nil || live.Phase != job.Running || live.IsStopping {
		return nil //nolint:nilerr // there is nothing to lose
	}
	var outcome event.Outcome
	options := shutdown.SaveOptions{Names: []string{j.Name()}, Force: true}
	err := control.Save(ctx, ctx, string(cfg.RuntimeDir), options, func(report *event.SaveReport) { outcome = report.Handlers[0].Outcome })
	if err == nil && outcome.Result != event.Failed && outcome.Result != event.Timeout {
		return nil
	}
	return fmt.Errorf("job %s is left running, since it could not be saved: %w. --force would stop it all the same", j.Name(), cmp.Or(err, errors.New(outcome.Error)))
}

func stopJob(ctx context.Context, cfg *config.Config, j *job.Job, force bool) (status job.Status, isUnsaved bool, err error) {
	stateDir, wasLive := string(cfg.StateDir), false
	if cfg.Plan.DryRun && !force {
		if _, noKeeper := j.Look(ctx); noKeeper == nil {
			return status, false, fmt.Errorf("job %s is left running, since nothing is saved in a dry run. --force would stop it all the same", j.Name())
		}
	}
	if j.Freeze && !force {
		if err := tryDump(ctx, cfg, j); err != nil {
			return status, false, err
		}
	}
	if err := j.SetOrders(stateDir, job.Orders{IsStopped: true, Origin: j.Orders(stateDir).Origin}); err != nil {
		return status, false, err
	}
	// That also ends the restarts after a restore that failed. A keeper in the foreground has no unit.
	_ = manager.Do(ctx, func(m *manager.Manager) error { return m.BeginStop(ctx, j.Unit()) })
	for err = j.Stop(ctx); err == nil; _, err = j.Look(ctx) {
		wasLive, _ = true, async.Sleep(ctx, jobPoll)
	}
	if manager.Present() {
		manager.AwaitDown(ctx, []string{j.Unit()})
	}
	if ctx.Err() != nil {
		return status, false, errors.New("interrupted; the job goes on stopping")
	} else if !errors.Is(err, job.ErrNoKeeper) {
		return status, false, err
	}
	status = j.Status(ctx, stateDir, event.Instance{})
	return status, wasLive && status.Phase == job.Stopped && status.Detail != "", nil
}
