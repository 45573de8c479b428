package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/job"
	"spot-agent/internal/keeper"
	"spot-agent/internal/ui/logging"
)

func newJobExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec NAME",
		Short: "Run a job of the config in the foreground",
		Long: `Restores the job's folder, thaws or starts it, waits, uploads the result, and runs on_exit.
It needs no systemd. With no daemon, it watches for the notice itself.

SIGTERM and Ctrl-C save the job as a notice would. A second Ctrl-C kills it.

When the job has finished and its result is saved, the exit status is the job's own. Otherwise it is:

  0    the job had finished before, here or on another VM, and was not run again
  1    the job cannot be started or thawed, or another VM carries it on
  75   the restore failed, an attribute is missing, or this is a dry run; try again later
  143  the job was stopped by SIGTERM or Ctrl-C`,
		Example: `  sudo spot-agent job exec sim
  spot-agent job exec sim --config spot.yaml`,
	}
	argument, orders := addJobArgument(cmd), addOrderFlags(cmd)
	cmd.Flags().BoolVar(&orders.TakeOver, "take-over", false, "run it here, though another VM has carried it on")
	runWithLog(cmd, logrus.InfoLevel, func(args []string, log *logging.Logger) error {
		argument.wait = config.BootWait
		cfg, j, err := argument.find(args[0])
		if err != nil {
			return err
		}
		return execJob(cmd, log, cfg, j, *orders)
	})
	return cmd
}

func execJob(cmd *cobra.Command, log *logging.Logger, cfg *config.Config, j *job.Job, orders job.Orders) error {
	kill, release := secondInterrupt(cmd)
	defer release()
	status, err := keeper.Exec(cmd.Context(), keeper.Options{
		Config: cfg, Job: j, Version: currentVersion(), Log: log, Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Orders: orders, Kill: kill,
	})
	if status == 0 {
		return err
	}
	return exitStatus{status, err}
}

// secondInterrupt returns a context that ends at the second Ctrl-C.
func secondInterrupt(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	kill, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
	presses := make(chan os.Signal, 2)
	signal.Notify(presses, os.Interrupt)
	go func() {
		defer signal.Stop(presses)
		if _, isPressed := async.Receive(kill, presses); isPressed {
			fmt.Fprintln(cmd.ErrOrStderr(), "Saving the job. Ctrl-C again kills it.")
			async.Receive(kill, presses)
			cancel()
		}
	}()
	return kill, cancel
}
