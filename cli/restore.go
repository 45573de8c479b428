package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/logging"
	"spot-agent/watcher/gce"
)

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [HANDLER...]",
		Short: "Bring back uploaded checkpoints from Cloud Storage",
		Long: `Brings the latest complete checkpoint of each handler with "restore: true", or of the named
handlers, back to its path. The path changes only once every byte has been verified.

An empty bucket is success. If the latest checkpoint is damaged, the one before it is used.
A restore deletes only what a checkpoint holds. Anything else in its way is moved to a
folder .spot-agent-aside.*, and named. Newer work and unrelated files are moved only with
--force, and a file that a process is using never is.

Until a VM has restored, its uploads are set aside and do not become the latest. To go on
from this VM's files instead of the bucket's, use --keep-local.`,
		Example: `  sudo spot-agent restore
  sudo spot-agent restore --list
  sudo spot-agent restore train --checkpoint 20260301T101500Z-5f3a09c2e1b7 --force`,
	}
	configFile := addConfigFlag(cmd)
	var opts archive.RestoreOptions
	cmd.Flags().BoolVar(&opts.Force, "force", false, "move aside newer work and unrelated files too")
	cmd.Flags().BoolVar(&opts.KeepLocal, "keep-local", false, "fetch nothing, and let this VM's next upload become the latest")
	cmd.Flags().StringVar(&opts.Checkpoint, "checkpoint", "", "restore the one with this `ID` instead of the latest")
	list := cmd.Flags().Bool("list", false, "only list the checkpoints that the bucket keeps")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object per handler")
	runWithLog(cmd, logrus.WarnLevel, func(names []string, log *logging.Logger) error {
		if fetches := opts.Force || opts.Checkpoint != ""; opts.KeepLocal && fetches || *list && (fetches || opts.KeepLocal) {
			return usageError{errors.New("--list and --keep-local go with neither each other, --force nor --checkpoint")}
		}
		cfg, err := configFile.loadForRestore()
		if err != nil {
			return err
		}
		host := restore.Host{StateDir: string(cfg.StateDir), Identify: gce.Identify}
		savers, err := restore.Select(cfg.Savers, names)
		switch {
		case err != nil:
			return usageError{err}
		case opts.Checkpoint != "" && len(savers) != 1:
			return usageError{errors.New("--checkpoint needs the name of one handler")}
		case len(savers) == 0:
			fmt.Fprintln(cmd.ErrOrStderr(), "nothing to restore: no handler has `restore: true`")
		case *list:
			return listCheckpoints(cmd, host, savers, *asJSON)
		}
		failed := false
		for _, saver := range savers {
			bar := restore.NewBar(cmd.ErrOrStderr(), saver.Name())
			opts.Progress = bar.Update
			result := restore.Run(cmd.Context(), log, host, saver, opts)
			bar.Close()
			if failed = failed || result.Outcome == restore.Failed; *asJSON {
				_ = printJSON(cmd.OutOrStdout(), result)
			} else {
				fmt.Fprintln(cmd.OutOrStdout(), strings.Join(result.Lines(), "\n"))
			}
		}
		return fellShortIf(failed)
	})
	return cmd
}

func listCheckpoints(cmd *cobra.Command, host restore.Host, savers checkpoint.Savers, asJSON bool) error {
	failed := false
	for _, saver := range savers {
		switch listing, err := restore.List(cmd.Context(), host, saver); {
		case err != nil:
			failed = true
			fmt.Fprintf(cmd.ErrOrStderr(), "%s: %s\n", saver.Name(), humanize.Line(err.Error()))
		case asJSON:
			_ = printJSON(cmd.OutOrStdout(), listing)
		default:
			listing.Print(cmd.OutOrStdout())
		}
	}
	return fellShortIf(failed)
}
