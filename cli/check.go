package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"spot-agent/internal/ui/timeline"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the config, and print the plan with each handler's time",
		Long: `Reports every mistake in the config with its file and line, or else prints the plan.
It needs no network and none of the things that the config names, so it suits an image build.`,
		Example: `  spot-agent check
  spot-agent check --config spot.yaml --reason shutdown`,
		Args: cobra.NoArgs,
	}
	configFile, reason := addConfigFlag(cmd), addReasonFlag(cmd, "the event whose plan is printed")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := configFile.load()
		if err != nil {
			return err
		}
		for _, warning := range cfg.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), warning)
		}
		timeline.PrintPlan(cmd.OutOrStdout(), cfg.Plan, reason.Reason)
		return nil
	}
	return cmd
}
