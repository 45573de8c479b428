package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"spot-agent/internal/config"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/oneliner"
	"spot-agent/internal/ui/humanize"
)

func newJobRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Stop a job, and take it out of the config",
		Long: `Saves and stops a job that "job run" made, and deletes its file in conf.d. The job's folder and
its uploads stay, so the same "job run" would carry it on.`,
		Example: "  sudo spot-agent job remove sim",
	}
	argument, force := addJobArgument(cmd), addStopForceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, j, err := argument.find(args[0])
		if err != nil {
			return err
		}
		file := oneliner.File(cfg, j.Name())
		if !oneliner.IsOwn(file) {
			return usageError{fmt.Errorf("`job run` did not write job %s: stop it, take it out of the config, and reload", j.Name())}
		}
		status, isUnsaved, err := stopJob(cmd.Context(), cfg, j, *force)
		if err != nil {
			return err
		}
		// Another handler may name it in `after`.
		if err := os.Rename(file, file+".disabled"); err != nil {
			return err
		}
		rest, err := config.Load(cfg.Path)
		if err != nil {
			return errors.Join(err, os.Rename(file+".disabled", file))
		}
		if err := errors.Join(os.Remove(file+".disabled"), durable.Trees(filepath.Dir(file)), reloadDaemon(cmd.Context(), rest), j.Forget(string(cfg.StateDir))); err != nil {
			return err
		}
		stays := humanize.Join(" and ", j.Folder(), string(j.Saver.Upload))
		fmt.Fprintln(cmd.OutOrStdout(), humanize.Line(fmt.Sprintf("Job %s is removed, in the state: %s. Its work stays in %s.", j.Name(), status.Describe(), stays)))
		return fellShortIf(isUnsaved)
	}
	return cmd
}
