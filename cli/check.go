package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"spot-agent/internal/config"
	"spot-agent/internal/plugin"
	"spot-agent/internal/ui/humanize"
	"spot-agent/watcher/gce"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the config, and print the plan with each handler's time",
		Long: `Reports every mistake in the config with its file and line, or else prints the plan.
It needs none of the things that the config names, so it suits an image build.

It asks the metadata server only for a config with metadata_config or ${attr:NAME}, and goes on
without the attributes if none answers. --metadata and --metadata-from-file stand in for the server.
Use --offline on a VM that bakes an image, since that VM lacks the attributes.

The exit status is 2 if the config has a mistake. Warnings alone leave it 0.`,
		Example: `  spot-agent check
  spot-agent check --config spot.yaml --reason shutdown
  spot-agent check --config image.yaml --metadata-from-file spot-agent-config=job.yaml --metadata shard=3`,
		Args: cobra.NoArgs,
	}
	configFile, reason := addConfigFlag(cmd), addReasonFlag(cmd, "the event whose plan is printed")
	attributes := addAttributeFlags(cmd, "check the config as on a VM with")
	offline := cmd.Flags().Bool("offline", false, "do not ask the metadata server, and leave attributes unchecked")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		given, err := attributes.read()
		switch {
		case err != nil:
			return err
		case len(given) > 0:
			configFile.metadata = config.Given(gce.Attributes{Instance: given})
		case *offline:
			configFile.metadata = config.Offline
		default:
			configFile.metadata = configFile.attributes().OrOffline(func(err error) {
				fmt.Fprintln(cmd.ErrOrStderr(), humanize.Line(fmt.Sprintf("warning: attributes are not checked, since no metadata server gave them (%v): use --metadata, or --offline", err)))
			})
		}
		cfg, err := configFile.load()
		if err != nil {
			return err
		}
		for _, name := range []string{config.ConfigAttribute, config.DryRunAttribute} {
			if _, isGiven := given[name]; isGiven && !cfg.MetadataConfig {
				return usageError{fmt.Errorf("%s would be ignored, since %s lacks `metadata_config: true`", name, configFile.path)}
			}
		}
		for _, warning := range cfg.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), warning)
		}
		printPlan(cmd.OutOrStdout(), cfg, reason.Reason)
		if cfg.ReportTo != "" {
			fmt.Fprintln(cmd.OutOrStdout(), "\n"+humanize.Line(describeReports(cfg)))
		}
		return fellShortIf(slices.ContainsFunc(cfg.Plan.Specs(), func(s *plugin.Spec) bool { return s.Fault != nil }))
	}
	return cmd
}

// describeReports gives no hash that lacks the attribute's handlers, since no VM would have it.
func describeReports(cfg *config.Config) string {
	if cfg.MetadataConfig && cfg.LacksAttributes {
		return fmt.Sprintf("Reports go to %s", cfg.ReportTo)
	}
	return fmt.Sprintf("Reports go to %s, with the config hash %s", cfg.ReportTo, cfg.Hash)
}
