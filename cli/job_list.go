package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/job"
	"spot-agent/internal/ui/humanize"
)

func newJobListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show each job's state, the preemptions that it has survived, and its last save",
		Long:  "Lists the jobs of the config, as this VM has them. It needs no daemon.",
		Example: `  sudo spot-agent job list
  sudo spot-agent job list --json | jq -r 'select(.state == "finished") | .name'`,
		Args: cobra.NoArgs,
	}
	configFile := addConfigFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object per job")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := configFile.loadOrFallBack()
		if err != nil {
			return err
		} else if cfg.Fallback != nil {
			configFile.warn("using " + cfg.Fallback.Plan.Describe())
		}
		if len(cfg.Jobs) == 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "There is no job. `spot-agent job run` adds one.")
			return nil
		} else if _, err := os.ReadDir(filepath.Join(string(cfg.StateDir), "jobs")); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w: try sudo", err)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		if !*asJSON {
			fmt.Fprintln(table, "JOB\tSTATE\tPREEMPTIONS\tLAST SAVE")
		}
		statuses := jobStatuses(cmd.Context(), cfg)
		for _, s := range statuses {
			if *asJSON {
				err = errors.Join(err, printJSON(cmd.OutOrStdout(), s))
			} else {
				fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", s.Name, s.Phase, s.Preemptions, s.SaveAge())
			}
		}
		err = errors.Join(err, table.Flush())
		for _, s := range statuses {
			if s.Detail != "" && !*asJSON {
				fmt.Fprintln(cmd.OutOrStdout(), humanize.Line(s.Name+": "+s.Detail))
			}
		}
		return err
	}
	return cmd
}

func jobStatuses(ctx context.Context, cfg *config.Config) []job.Status {
	return cfg.Jobs.Statuses(ctx, string(cfg.StateDir), control.Identify(ctx, string(cfg.RuntimeDir)))
}
