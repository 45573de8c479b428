package cli

import (
	"github.com/spf13/cobra"

	"spot-agent/internal/demo"
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Preempt a working job, and see it finish on a second VM, all on this machine",
		Long: `Runs the real agent against the built-in simulator, with a job and a web server of its own.
It needs no config, root or cloud, and touches only a temporary folder.`,
		Example: "  spot-agent demo",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:    demo.JobCommand + " DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return demo.Job(cmd.Context(), args[0], cmd.OutOrStdout())
		},
	})
	return cmd
}
