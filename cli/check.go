package cli

import (
	"fmt"
	"slices"

	"spot-agent/internal/plugin"

	"github.com/spf13/cobra"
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
		printPlan(cmd.OutOrStdout(), cfg, reason.Reason)
		return fellShortIf(slices.ContainsFunc(cfg.Plan.Specs(), func(s *plugin.Spec) bool { return s.Fault != nil }))
	}
	return cmd
}
