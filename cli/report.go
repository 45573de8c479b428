package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"spot-agent/internal/daemon/control"
	"spot-agent/internal/record"
	"spot-agent/internal/ui/humanize"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show what happened in the last event",
		Long: `Draws the last event from the record in state_dir, with or without a daemon. Handlers that
the power cut left without a result are shown as interrupted. Events of another VM, such as the
one that the image was baked on, are left out if the metadata server says which VM this is.

The exit status is 1 if a handler or a resume of the last event failed, timed out or was interrupted.`,
		Example: `  sudo spot-agent report
  sudo spot-agent report --all --json | jq -r '[.noticed_at, .reason] | @tsv'`,
		Args: cobra.NoArgs,
	}
	configFile := addConfigFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object per event")
	all := cmd.Flags().Bool("all", false, "show every kept event, oldest first")
	anyVM := cmd.Flags().Bool("any-vm", false, "also show the events of other VMs that had this disk")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := configFile.settings()
		if err != nil {
			return err
		}
		events, readErr := record.Read(string(settings.StateDir))
		kept := len(events)
		if !*anyVM && slices.ContainsFunc(events, func(s record.Stored) bool { return s.Maker.Known() }) {
			events = record.Of(control.Identify(cmd.Context(), string(settings.RuntimeDir)), events)
		}
		if len(events) == 0 && kept > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "No event is recorded for this VM in %s. --any-vm shows those of the VM that the disk came from.\n", humanize.Line(string(settings.StateDir)))
		} else if kept == 0 && readErr == nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "No event is recorded in %s.\n", humanize.Line(string(settings.StateDir)))
		}
		if !*all {
			events = events[max(0, len(events)-1):]
		}
		for i, stored := range events {
			if i > 0 && !*asJSON {
				fmt.Fprintln(cmd.OutOrStdout())
			}
			if err = printReport(cmd.OutOrStdout(), stored.Report, *asJSON); err != nil && !errors.Is(err, errFellShort) {
				break
			}
		}
		if cfg, _ := configFile.read(); len(cfg.Jobs) > 0 && len(events) > 0 && !*asJSON {
			fmt.Fprintln(cmd.OutOrStdout())
			for _, status := range jobStatuses(cmd.Context(), cfg) {
				fmt.Fprintln(cmd.OutOrStdout(), humanize.Line(fmt.Sprintf("Job %s is now %s", status.Name, status.Describe())))
			}
		}
		return cmp.Or(readErr, err)
	}
	return cmd
}
