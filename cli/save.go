package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/logging"
	"spot-agent/shutdown"
)

func newSaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "save [NAME...]",
		Short: "Take a checkpoint now",
		Long: `Runs the named checkpoint handlers, or all of them, as their timers would: asks, waits for the
evidence, syncs, uploads and resumes, with SPOT_REASON=save. No other handler runs.

If the daemon is running it does the work, and a real notice takes over at once. A run of the same
handler that is under way ends first.

Some asks would end the job, such as "stop". Such a handler's path is saved as it stands, with no ask.
A handler that has no safe way to save is refused. --force makes the ask in both cases.

Ctrl-C stops the save and still resumes. It lets a command that is saving end; a second one kills it.

The exit status is 0 only if every result is ok and no resume fell short, so skipped and unconfirmed
give 1. It is 2 if a handler was refused, and then nothing has run.`,
		Example: `  sudo spot-agent save
  sudo spot-agent save train --timeout 20m --json`,
	}
	configFile := addConfigFlag(cmd)
	force := cmd.Flags().Bool("force", false, "also make asks that would end their job, and run handlers that have no evidence or need another")
	asJSON := cmd.Flags().Bool("json", false, "print the results as one JSON object")
	var timeout durationFlag
	cmd.Flags().Var(&timeout, "timeout", "cut the save after this time, waits included (default: the limit of a periodic run)")
	cmd.ValidArgsFunction = func(_ *cobra.Command, given []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if cfg, err := configFile.load(); err == nil {
			for _, spec := range cfg.Plan.Specs() {
				if spec.Traits.Saves && !slices.Contains(given, spec.Name) {
					names = append(names, spec.Name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	runWithLog(cmd, logrus.WarnLevel, func(names []string, log *logging.Logger) error {
		if cmd.Flags().Changed("timeout") && timeout.Duration == 0 {
			return usageError{errors.New("--timeout 0 leaves no time to save")}
		}
		cfg, err := configFile.find()
		if err != nil {
			return err
		}
		ctx, kill, release := interruptions(cmd)
		defer release()
		view := saveView{out: cmd.OutOrStdout(), notes: cmd.ErrOrStderr(), asJSON: *asJSON, said: map[string]bool{}}
		options := shutdown.SaveOptions{Names: names, Force: *force, Timeout: timeout.Duration}
		switch status, statusErr := control.AskStatus(ctx, string(cfg.RuntimeDir)); {
		case statusErr == nil:
			if err = checkDaemonsConfig(cmd, cfg, status); err == nil {
				err = control.Save(ctx, kill, string(cfg.RuntimeDir), options, view.show)
			}
		case !errors.Is(statusErr, control.ErrNoDaemon):
			err = statusErr
		case cfg.Fallback != nil:
			err = cfg.Fallback.Problems
		default:
			err = daemon.New(daemon.Options{Config: cfg, Log: log, Version: currentVersion()}).Save(ctx, kill, options, view.show)
		}
		if _, refused := errors.AsType[control.Refusal](err); refused {
			return usageError{err}
		}
		if view.last != nil && *asJSON {
			err = errors.Join(err, printJSON(cmd.OutOrStdout(), view.last))
		}
		if err != nil {
			return err
		}
		return fellShortIf(view.last.FellShort())
	})
	return cmd
}

// checkDaemonsConfig makes sure that the daemon's handlers are those which the user means.
func checkDaemonsConfig(cmd *cobra.Command, cfg *config.Config, status control.Status) error {
	given, _ := os.Stat(cfg.Path)
	running, _ := os.Stat(status.Config)
	switch isSame := cfg.Path == status.Config || os.SameFile(given, running); {
	case !isSame && cmd.Flags().Changed("config"):
		return usageError{fmt.Errorf("nothing was saved: the daemon in %s runs %s, not %s. Give this config a runtime_dir of its own", cfg.RuntimeDir, status.Config, cfg.Path)}
	case !isSame || cfg.Fallback != nil || cfg.Digest != status.ConfigDigest:
		fmt.Fprintf(cmd.ErrOrStderr(), "spot-agent: the daemon saves with the plan that it has loaded, which may differ from %s\n", humanize.Line(cfg.Path))
	}
	return nil
}

// interruptions returns a context that ends at the first Ctrl-C, SIGTERM or closed terminal,
// and one that ends at the second Ctrl-C.
func interruptions(cmd *cobra.Command) (stop, kill context.Context, release func()) {
	signals := make(chan os.Signal, 2)
	if signal.Notify(signals, os.Interrupt); !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	stop, endStop := context.WithCancel(cmd.Context())
	kill, endKill := context.WithCancel(context.WithoutCancel(stop))
	go func() {
		pressed := false
		for received := range signals {
			if endStop(); received == os.Interrupt && pressed {
				endKill()
			} else if received == os.Interrupt {
				pressed = true
				fmt.Fprintln(cmd.ErrOrStderr(), "Stopping. A command that is saving ends first; Ctrl-C again kills it.")
			}
		}
	}()
	return stop, kill, func() {
		signal.Stop(signals)
		close(signals)
		endStop()
		endKill()
	}
}

// saveView prints each thing once, as it becomes known.
type saveView struct {
	out, notes io.Writer
	asJSON     bool
	said       map[string]bool
	last       *event.SaveReport
}

func (v *saveView) show(report *event.SaveReport) {
	v.last = report
	for _, h := range report.Handlers {
		if h.WaitsFor != "" {
			v.say(v.notes, h.Name+": waiting for "+h.WaitsFor, "")
		}
		if v.asJSON || h.Result == "" {
			continue
		}
		result := fmt.Sprintf("%s: %s", h.Name, h.Result)
		if h.Started {
			result += " after " + humanize.Duration(h.TookMS.Duration())
		}
		v.say(v.out, humanize.Join(": ", result, h.Detail, h.Error), h.Output)
		switch r := h.Resume; {
		case r != nil && r.Result.FellShort():
			v.say(v.out, fmt.Sprintf("%s: resume %s after %s: %s", h.Name, r.Result, humanize.Count(r.Attempts, "attempt"), r.Error), r.Output)
		case r != nil:
			v.say(v.out, h.Name+": resumed", "")
		case h.ResumeOwed:
			v.say(v.out, h.Name+": not resumed, because a real notice came; the daemon resumes it after that event", "")
		}
	}
}

// say prints a line and, below it, the end of a command's output.
func (v *saveView) say(to io.Writer, line, output string) {
	if v.said[line] {
		return
	}
	v.said[line] = true
	fmt.Fprintln(to, humanize.Line(line))
	for printed := range strings.Lines(output) {
		fmt.Fprintln(to, "  |", humanize.Line(strings.TrimRight(printed, "\n")))
	}
}
