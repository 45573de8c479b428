package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/job"
	"spot-agent/internal/oneliner"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/ui/humanize"
)

func newJobStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop NAME",
		Short: "Save a job as a notice would, and stop it",
		Long: `The job stays stopped on this VM, across boots too, until "job start" or the same "job run".
The exit status is 1 if it has stopped without being saved.`,
		Example: "  sudo spot-agent job stop sim",
	}
	argument := addJobArgument(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, j, err := argument.find(args[0])
		if err != nil {
			return err
		}
		status, wasLive, err := stopJob(cmd.Context(), cfg, j)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), humanize.Line(fmt.Sprintf("Job %s is %s", j.Name(), status.Describe())))
		return fellShortIf(wasLive && status.Phase == job.Stopped && status.Detail != "")
	}
	return cmd
}

func stopJob(ctx context.Context, cfg *config.Config, j *job.Job) (status job.Status, wasLive bool, err error) {
	stateDir := string(cfg.StateDir)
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
		return status, wasLive, errors.New("interrupted; the job goes on stopping")
	} else if !errors.Is(err, job.ErrNoKeeper) {
		return status, wasLive, err
	}
	return j.Status(ctx, stateDir, event.Instance{}), wasLive, nil
}

func newJobRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Stop a job, and take it out of the config",
		Long: `Saves and stops a job that "job run" made, and deletes its file in conf.d. The job's folder and
its uploads stay, so the same "job run" would carry it on.`,
		Example: "  sudo spot-agent job remove sim",
	}
	argument := addJobArgument(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, j, err := argument.find(args[0])
		if err != nil {
			return err
		}
		file := oneliner.File(cfg, j.Name())
		if !oneliner.IsOwn(file) {
			return usageError{fmt.Errorf("`job run` did not write job %s: stop it, take it out of the config, and reload", j.Name())}
		}
		status, _, err := stopJob(cmd.Context(), cfg, j)
		if err != nil {
			return err
		}
		// Another handler may name it in `after`.
		if err := os.Rename(file, file+".disabled"); err != nil {
			return err
		}
		rest, err := config.Load(cfg.Path)
		if err != nil {
			return errors.Join(err, os.Rename(file+".disabled", file))
		}
		if err := errors.Join(os.Remove(file+".disabled"), durable.Trees(filepath.Dir(file)), reloadDaemon(cmd.Context(), rest), j.Forget(string(cfg.StateDir))); err != nil {
			return err
		}
		stays := humanize.Join(" and ", j.Folder(), string(j.Saver.Upload))
		fmt.Fprintln(cmd.OutOrStdout(), humanize.Line(fmt.Sprintf("Job %s is removed. It was %s. Its work stays in %s.", j.Name(), status.Describe(), stays)))
		return nil
	}
	return cmd
}
