package cli

import (
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/daemon"
	"spot-agent/internal/ui/logging"
)

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Block until there is a notice, and print the reason",
		Long: `Replaces a curl loop in a script. It needs no config, root or daemon, and outlives any
fault of the metadata server. Beside a daemon it also sees a shutdown of the OS.

Maintenance is announced a minute or more ahead. A rehearsal is no notice.

The exit status is 0 at a notice, and 1 if it is interrupted before one.`,
		Example: `  spot-agent wait && ./save-my-work
  reason=$(spot-agent wait --when preemption,shutdown)`,
		Args: cobra.NoArgs,
	}
	configFile := addConfigFlag(cmd)
	when := cmd.Flags().StringSlice("when", []string{"preemption", "maintenance", "shutdown"}, "the `REASONS` to wait for; migration is opt-in")
	completeWith(cmd, "when", event.Reason("").Choices()...)
	runWithLog(cmd, logrus.WarnLevel, func(_ []string, log *logging.Logger) error {
		var reasons []event.Reason
		for _, name := range *when {
			reason, err := event.ParseReason(name)
			if err != nil {
				return usageError{err}
			}
			reasons = append(reasons, reason)
		}
		settings, err := configFile.settings()
		if err != nil {
			return err
		}
		reason := daemon.Wait(cmd.Context(), log, string(settings.RuntimeDir), reasons)
		if reason == "" {
			return errors.New("interrupted before any notice")
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), reason)
		return err
	})
	return cmd
}
