package cli

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/systemd/notify"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/logging"
	"spot-agent/internal/ui/timeline"
)

// flushTimeout is how long a command waits for its log to be written.
const flushTimeout = time.Second

// runWithLog gives cmd --log-format and --log-level, and has it call run with that log,
// which is flushed before the exit.
func runWithLog(cmd *cobra.Command, usual logrus.Level, run func(args []string, log *logging.Logger) error) {
	format := cmd.Flags().String("log-format", "text", "`FORMAT` of the log on stderr: text or json")
	least := cmd.Flags().String("log-level", usual.String(), "the least `LEVEL` that is logged: debug, info, warning or error")
	completeWith(cmd, "log-format", "text", "json")
	completeWith(cmd, "log-level", "debug", "info", "warning", "error")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		level, levelErr := logrus.ParseLevel(*least)
		out := cmd.ErrOrStderr()
		if strings.EqualFold(*format, "json") {
			out = humanize.SafeJSON(out)
		}
		sink, formatErr := logging.Writer(out, *format)
		if err := errors.Join(levelErr, formatErr); err != nil {
			return usageError{err}
		}
		if !cmd.Flags().Changed("log-format") && notify.LogsToJournal() {
			sink = notify.Journal(sink)
		}
		log := logging.New(sink, level)
		defer log.Flush(flushTimeout)
		return run(args, log)
	}
}

func completeWith(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// reasonFlag is --reason.
type reasonFlag struct{ event.Reason }

func addReasonFlag(cmd *cobra.Command, usage string) *reasonFlag {
	f := &reasonFlag{event.Preemption}
	cmd.Flags().Var(f, "reason", usage+": preemption, maintenance, shutdown or migration")
	completeWith(cmd, "reason", f.Choices()...)
	return f
}

func (f *reasonFlag) String() string { return string(f.Reason) }
func (f *reasonFlag) Type() string   { return "REASON" }
func (f *reasonFlag) Set(text string) (err error) {
	f.Reason, err = event.ParseReason(text)
	return err
}

// durationFlag reads durations as the config does.
type durationFlag struct{ time.Duration }

func (f *durationFlag) Type() string { return "DURATION" }
func (f *durationFlag) Set(text string) (err error) {
	f.Duration, err = humanize.ParseDuration(text)
	return err
}

func (f *durationFlag) String() string {
	if f.Duration == 0 {
		return ""
	}
	return f.Duration.String()
}

func printJSON(out io.Writer, value any) error {
	return json.NewEncoder(humanize.SafeJSON(out)).Encode(value)
}

// printReport returns errFellShort if a handler did.
func printReport(out io.Writer, report *event.Report, asJSON bool) error {
	if !asJSON {
		timeline.Print(out, report)
	} else if err := printJSON(out, report); err != nil {
		return err
	}
	return fellShortIf(report.FellShort())
}

func fellShortIf(condition bool) error {
	if condition {
		return errFellShort
	}
	return nil
}
