package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"spot-agent/internal/daemon/control"
	"spot-agent/internal/job"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/timeline"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the daemon is doing now",
		Long: `Shows whether the daemon is watching and holds the shutdown lock, its plan, its jobs, when each
checkpoint was last saved and last changed, and its last event.

The exit status is 1 if the daemon is not running, or is blind: it cannot read the metadata server.
A daemon that runs a fallback in place of a broken config is still armed: it says BROKEN, and gives 0.`,
		Example: `  sudo spot-agent status
  sudo spot-agent status --json | jq .watching`,
		Args: cobra.NoArgs,
	}
	configFile := addConfigFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := configFile.settings()
		if err != nil {
			return err
		}
		status, err := control.AskStatus(cmd.Context(), string(settings.RuntimeDir))
		switch {
		case err != nil && *asJSON:
			_ = printJSON(cmd.OutOrStdout(), struct {
				Running  bool   `json:"running"`
				Watching bool   `json:"watching"`
				Error    string `json:"error"`
			}{Error: err.Error()})
		case *asJSON:
			err = printJSON(cmd.OutOrStdout(), status)
		case err == nil:
			printStatus(cmd.OutOrStdout(), status)
		}
		if err != nil {
			return err
		}
		return fellShortIf(!status.Watching)
	}
	return cmd
}

func printStatus(out io.Writer, s control.Status) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(out, "%-9s %s\n", label, humanize.Line(fmt.Sprintf(format, args...)))
	}
	since := func(t time.Time) string {
		return fmt.Sprintf("since %s (%s)", t.Local().Format(time.DateTime), time.Since(t).Round(time.Second))
	}
	line("Daemon", "%s, pid %d, running %s", s.Version, s.PID, since(s.StartedAt))
	if s.Watching {
		line("Metadata", "watching %s", since(s.Since))
	} else {
		line("Metadata", "BLIND %s: %s", since(s.Since), s.Cause)
	}
	for _, failure := range s.FailingKeys {
		line("", "CANNOT READ %s %s: %s", failure.Key, since(failure.Since), failure.Cause)
	}
	line("Lock", "%s", s.Lock)
	if s.DryRun {
		line("State", "%s, in a DRY RUN because of %s: no handler runs", s.Phase, s.DryRunCause)
	} else {
		line("State", "%s", s.Phase)
	}
	switch {
	case s.ChangeWaits:
		line("Config", "%s has a change that WAITS: running the plan from before", s.Config)
	case s.Fallback != "":
		line("Config", "%s is BROKEN: running %s", s.Config, s.Fallback.Describe())
	case s.ReloadError != "":
		line("Config", "%s is BROKEN: reload refused, running the plan from before", s.Config)
	default:
		line("Config", "%s", s.Config)
	}
	for problem := range strings.Lines(s.ReloadError) {
		line("", "%s", strings.TrimSpace(problem))
	}
	if s.ReportTo != "" {
		line("Reports", "to %s, with the config hash %s", s.ReportTo, s.ConfigHash)
	}
	if s.ReportError != "" {
		line("", "NOT SENT, %s", s.ReportError)
	}
	line("Plan", "%s, with a notice of %gs", humanize.Count(len(s.Plan), "handler"), s.NoticeSeconds)
	for _, h := range s.Plan {
		line("", "%s (%s): %s", h.Name, h.Type, h.Does)
	}
	label := "Jobs"
	for _, status := range s.Jobs {
		line(label, "%s: %s", status.Name, status.Describe())
		label = ""
	}
	label = "Saved"
	for _, checkpoint := range s.Checkpoints {
		name := checkpoint.Handler
		if slices.ContainsFunc(s.Jobs, func(j job.Status) bool { return j.Name == name }) {
			name += "'s folder" // which need not hold a save of the job's own
		}
		line(label, "%s: %s", name, describeCheckpoint(checkpoint))
		label = ""
	}
	if s.LastEvent == nil {
		line("Event", "none yet")
		return
	}
	fmt.Fprintln(out)
	timeline.Print(out, s.LastEvent)
}

func describeCheckpoint(c control.Checkpoint) string {
	at := func(t time.Time) string {
		return fmt.Sprintf("%s (%s ago)", t.Local().Format(time.DateTime), max(0, time.Since(t).Round(time.Second)))
	}
	switch {
	case c.LastGood.IsZero():
		return "not yet on this VM"
	case c.LastChanged.IsZero():
		return at(c.LastGood) + "; its content was not compared"
	}
	return at(c.LastGood) + "; its content last changed " + at(c.LastChanged)
}
