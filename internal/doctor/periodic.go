package doctor

import (
	"fmt"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
)

// judgePeriodic holds a checkpoint's periodic runs, newest first, against the time
// that it has in an event. It returns nil if none has run.
func judgePeriodic(slot shutdown.Slot, runs []history.Run) []finding.Finding {
	const remedy = "save less or more often, leave it more of the budget, or create the VM with a 120s notice; until then a notice loses the work since the last periodic run"
	runs = slices.DeleteFunc(slices.Clone(runs), func(run history.Run) bool { return run.Result == event.Skipped })
	if len(runs) == 0 {
		return nil
	}
	var slowest time.Duration
	for _, run := range runs {
		if run.Result == event.OK {
			slowest = max(slowest, run.TookMS.Duration())
		}
	}
	times := func(took time.Duration) string {
		return fmt.Sprintf("%s and has %s", humanize.Duration(took), humanize.Duration(slot.Most))
	}
	f := finding.Passed("periodic", "this checkpoint takes at most %s", times(slowest))
	last, named := runs[0], "its last periodic run"
	if last.Watched {
		named = "its last run for `watch`"
	}
	switch {
	case last.Result == event.Timeout:
		f = finding.Failed("periodic", named+" timed out: "+last.Error, "see the daemon's log, mend it, and wait for the next")
	case last.Result != event.OK:
		f = finding.Warned("periodic", named+" fell short: "+last.Error, "see the daemon's log, mend it, and wait for the next")
	case last.TookMS.Duration() > slot.Most:
		f = finding.Failed("periodic", "this checkpoint takes "+times(last.TookMS.Duration()), remedy)
	case slowest.Seconds() > tight*slot.Most.Seconds():
		f = finding.Warned("periodic", "this checkpoint has taken "+times(slowest), remedy)
	}
	f.Handler = slot.Name
	return []finding.Finding{f}
}
