package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/systemd/notify"
	"spot-agent/internal/ui/logging"
	"spot-agent/watcher/gce"
)

type restoreCommand struct {
	*cobra.Command
	config       *configFlag
	opts         archive.RestoreOptions
	from, to     string
	only         []string
	list, asJSON bool
}

func newRestoreCommand() *cobra.Command {
	c := &restoreCommand{Command: &cobra.Command{
		Use:   "restore [HANDLER...]",
		Short: "Bring back uploaded checkpoints",
		Long: `Brings the latest complete checkpoint of each handler with "restore: true", or of the named
handlers, back to its path. The path changes only once every byte has been verified. If the
latest checkpoint is damaged, the one before it is used.

A restore deletes only what a checkpoint holds. Anything else in its way is moved to a
folder .spot-agent-aside.*, and named. Newer work and unrelated files are moved only with
--force, and a file that a process is using never is. A half-written save, and a file such as
STOP that told the job to stop, are moved aside even from a path that is kept. Only the last
folder of those stays.

Of two VMs on one prefix, the one that restored last takes over, and the other's uploads
are set aside. To go on from this VM's files instead of the store's, use --keep-local. To
go back to an earlier checkpoint, use --checkpoint. Both hold across boots.

With --from and --to it fetches a copy into any folder. That needs no config and no root.

The exit status is 1 if a restore failed or was refused. An empty store gives 0, except with
--from, where the URL is most likely mistyped.`,
		Example: `  sudo spot-agent restore
  sudo spot-agent restore --list
  sudo spot-agent restore train --checkpoint 20260301T101500Z-5f3a09c2e1b7
  spot-agent restore --from gs://my-bucket/run-7 --to run-7 --only '*.csv'`,
	}}
	c.config = addConfigFlag(c.Command)
	flags := c.Flags()
	flags.BoolVar(&c.opts.Force, "force", false, "move aside newer work and unrelated files too")
	flags.BoolVar(&c.opts.KeepLocal, "keep-local", false, "fetch nothing, and let this VM's next upload become the latest")
	flags.StringVar(&c.opts.Checkpoint, "checkpoint", "", "restore the one with this `ID` instead of the latest")
	flags.StringVar(&c.from, "from", "", "use the store at this `URL` instead of a config")
	flags.StringVar(&c.to, "to", "", "with --from, restore into this `FOLDER`")
	flags.StringArrayVar(&c.only, "only", nil, "with --to, restore only the files that match this `GLOB`, as in .gitignore; repeatable")
	flags.BoolVar(&c.list, "list", false, "only list the checkpoints that the store keeps")
	flags.BoolVar(&c.asJSON, "json", false, "print one JSON object per handler")
	_ = c.MarkFlagDirname("to")
	runWithLog(c.Command, logrus.WarnLevel, c.run)
	return c.Command
}

func (c *restoreCommand) checkFlags(names []string) error {
	has := c.Flags().Changed
	// Of these only the last two go together.
	var modes []string
	for i, isGiven := range []bool{c.list, c.opts.KeepLocal, c.opts.Force, c.opts.Checkpoint != ""} {
		if isGiven {
			modes = append(modes, []string{"--list", "--keep-local", "--force", "--checkpoint"}[i])
		}
	}
	switch {
	case len(modes) > 1 && (c.list || c.opts.KeepLocal):
		return fmt.Errorf("%s does not go with %s", modes[0], modes[1])
	case !has("from") && (has("to") || has("only")):
		return errors.New("--to and --only need --from URL")
	case has("from") && (len(names) > 0 || has("config") || c.opts.KeepLocal):
		return errors.New("--from goes with no handler's name, --config or --keep-local")
	case c.list && (has("to") || has("only")):
		return errors.New("--list goes with neither --to nor --only")
	case has("from") && !c.list && c.to == "":
		return errors.New("--from needs --to FOLDER, or --list")
	}
	for _, glob := range c.only {
		var pattern ignore.Pattern
		if err := pattern.UnmarshalText([]byte(glob)); err != nil {
			return fmt.Errorf("--only: %w", err)
		}
		c.opts.Only = append(c.opts.Only, pattern)
	}
	return nil
}

func (c *restoreCommand) sources(names []string) ([]restore.Source, error) {
	if err := c.checkFlags(names); err != nil {
		return nil, usageError{err}
	}
	if c.opts.IntoFolder = c.Flags().Changed("from"); c.opts.IntoFolder {
		source, err := restore.FromURL(c.from, c.to, c.opts)
		if err != nil {
			return nil, usageError{err}
		}
		return []restore.Source{source}, nil
	}
	cfg, err := c.config.loadForRestore()
	if err != nil {
		return nil, err
	}
	savers := cfg.Savers
	if len(names) == 0 && c.opts.Checkpoint == "" && !c.list && notify.LogsToJournal() {
		// At boot a job's keeper restores it, and knows better what to keep.
		savers = slices.DeleteFunc(slices.Clone(savers), func(s *checkpoint.Saver) bool { j, _ := cfg.Jobs.Find(s.Name()); return j != nil })
	}
	sources, err := restore.Host{StateDir: string(cfg.StateDir), Identify: gce.Identify}.Select(savers, names)
	switch {
	case err != nil:
		return nil, usageError{err}
	case c.opts.Checkpoint != "" && len(sources) != 1:
		return nil, usageError{errors.New("--checkpoint needs the name of one handler")}
	case len(sources) == 0:
		fmt.Fprintln(c.ErrOrStderr(), "nothing to restore: no handler has `restore: true`")
	}
	return sources, nil
}

func (c *restoreCommand) run(names []string, log *logging.Logger) error {
	sources, err := c.sources(names)
	if err != nil {
		return err
	}
	failed := false
	for _, source := range sources {
		if c.list {
			failed = !c.printList(source) || failed
		} else {
			failed = !c.restore(source, log) || failed
		}
	}
	return fellShortIf(failed)
}

func (c *restoreCommand) restore(source restore.Source, log *logging.Logger) (ok bool) {
	bar := restore.NewBar(c.ErrOrStderr(), cmp.Or(source.Handler, c.to))
	c.opts.Progress = bar.Update
	result := restore.Run(c.Context(), log, source, c.opts)
	if bar.Close(); c.asJSON {
		_ = printJSON(c.OutOrStdout(), result)
	} else {
		fmt.Fprintln(c.OutOrStdout(), strings.Join(result.Lines(), "\n"))
	}
	return result.Outcome != restore.Failed
}

func (c *restoreCommand) printList(source restore.Source) (ok bool) {
	listing, err := restore.List(c.Context(), source)
	switch {
	case err != nil:
		fmt.Fprintln(c.ErrOrStderr(), err)
	case c.asJSON:
		_ = printJSON(c.OutOrStdout(), listing)
	default:
		listing.Print(c.OutOrStdout())
	}
	return err == nil
}
