package cli

import (
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/daemon"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/ui/logging"
)

func newTriggerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trigger",
		Short: "Run the handlers from a shutdown script",
		Long: `Starts the event or joins it, and returns when the handlers have ended. With no daemon it
runs them itself. The exit status is 1 if one fell short.

On a VM that is not going down it does nothing, since shutdown scripts have been known to
run on healthy ones.`,
		Example: `  spot-agent trigger                 # a whole shutdown script
  sudo spot-agent trigger --force    # the real handlers, now`,
		Args: cobra.NoArgs,
	}
	configFile := addConfigFlag(cmd)
	force := cmd.Flags().Bool("force", false, "run the handlers even if the VM is not going down")
	ifRunning := cmd.Flags().Bool("if-running", false, "do nothing if the daemon is not running")
	asJSON := cmd.Flags().Bool("json", false, "print the results as one JSON object")
	runWithLog(cmd, logrus.InfoLevel, func(_ []string, log *logging.Logger) error {
		settings, err := configFile.settings()
		if err != nil {
			return err
		}
		report, err := control.Trigger(cmd.Context(), string(settings.RuntimeDir), *force, *ifRunning, func() (*event.Report, error) {
			cfg, err := configFile.loadOrFallBack()
			if err != nil {
				return nil, err
			}
			return daemon.New(daemon.Options{Config: cfg, Log: log, Version: currentVersion()}).Trigger(cmd.Context(), *force)
		})
		log.Flush(flushTimeout)
		switch {
		case errors.Is(err, control.ErrNotGoingDown):
			fmt.Fprintf(cmd.ErrOrStderr(), "spot-agent: %v, so no handler ran; --force runs them anyway\n", err)
		case errors.Is(err, control.ErrNoDaemon):
			fmt.Fprintf(cmd.ErrOrStderr(), "spot-agent: %v, so no handler ran\n", control.ErrNoDaemon)
		case err != nil:
			return err
		case !report.Ended:
			fmt.Fprintln(cmd.ErrOrStderr(), "spot-agent: not waiting for the handlers, since they or the shutdown are waiting for this command")
		default:
			return printReport(cmd.OutOrStdout(), report, *asJSON)
		}
		return nil
	})
	return cmd
}
