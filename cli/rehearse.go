package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/logging"
	"spot-agent/internal/ui/timeline"
)

func newRehearseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rehearse",
		Short: "Run the real handlers now under the real deadline, then resume",
		Long: `Runs the handlers for real, with SPOT_REHEARSAL=1, draws their timeline, and then runs
their resumes. Services that they stop are stopped and uploads are real, so it asks first.

If the daemon is running it does the work, and a real notice takes over at once.
A periodic checkpoint that is under way ends first.
Ctrl-C cuts the handlers and still resumes.

The exit status is 1 if a handler or a resume failed, timed out or was interrupted.`,
		Example: `  sudo spot-agent rehearse
  spot-agent rehearse --config spot.yaml --reason shutdown --yes --json`,
		Args: cobra.NoArgs,
	}
	configFile, reason := addConfigFlag(cmd), addReasonFlag(cmd, "the event to rehearse")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")
	asJSON := cmd.Flags().Bool("json", false, "print the results as one JSON object")
	runWithLog(cmd, logrus.InfoLevel, func(_ []string, log *logging.Logger) error {
		cfg, err := configFile.load()
		if err != nil {
			return err
		}
		if cfg.Plan.DryRun {
			return fmt.Errorf("nothing was run: %s has turned a dry run on, in which no handler runs", cfg.DryRunCause())
		}
		if err := confirm(cmd, cfg, reason.Reason, *yes); err != nil {
			return err
		}
		view := timeline.NewView(cmd.OutOrStdout())
		if !*asJSON && view.Shares(cmd.ErrOrStderr()) && !cmd.Flags().Changed("log-level") {
			log.SetLevel(logrus.PanicLevel) // log lines would tear the live chart
		}
		// A terminal that closes must not leave the workloads paused.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		var last *event.Report
		show := func(report *event.Report) {
			if last = report; !*asJSON {
				view.Update(report)
			}
		}
		// A daemon does the work itself. That tests its real environment, turns its /ready,
		// and lets a real notice take over at once.
		err = control.Rehearse(ctx, string(cfg.RuntimeDir), control.RehearsalRequest{Config: cfg.Path, Reason: reason.Reason}, show)
		if errors.Is(err, control.ErrNoDaemon) {
			err = daemon.New(daemon.Options{Config: cfg, Log: log, Version: currentVersion()}).Rehearse(ctx, reason.Reason, show)
		}
		log.Flush(flushTimeout)
		view.Close()
		if last != nil && *asJSON {
			err = errors.Join(err, printJSON(cmd.OutOrStdout(), last))
		}
		if err != nil || last == nil {
			return err
		}
		if !last.Settled {
			return errors.New("a real notice came; the resumes wait until that event is over")
		}
		return fellShortIf(last.FellShort())
	})
	return cmd
}

func confirm(cmd *cobra.Command, cfg *config.Config, reason event.Reason, yes bool) error {
	out := cmd.ErrOrStderr()
	if !yes {
		printPlan(out, cfg, reason)
		fmt.Fprintln(out)
	}
	for _, slot := range cfg.Plan.Schedule(reason) {
		if caution := slot.Traits.Caution; caution != "" && slot.Runs {
			fmt.Fprintf(out, "Warning: %s: %s\n", slot.Name, humanize.Line(caution))
		}
	}
	if yes {
		return nil
	}
	fmt.Fprint(out, "This runs the handlers for real. Only those with a resume are undone. Go on? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	if answer, _ := async.Receive(cmd.Context(), answers); answer == "y" || answer == "yes" {
		return nil
	}
	fmt.Fprintln(out)
	return usageError{errors.New("nothing was run: answer y, or pass --yes")}
}
