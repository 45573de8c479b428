package render

import (
	"fmt"
	"strings"

	"spot-agent/event"
	"spot-agent/internal/fleet/summary"
)

func lostSection(s *summary.Summary) section {
	w := s.Work
	lines := []string{"No work is known to be lost."}
	if len(w.Lost) > 0 {
		causes := map[string]int{}
		for _, l := range w.Lost {
			if l.DryRun {
				causes["dry run"]++
			} else {
				causes[string(l.Result)]++
			}
		}
		lines = []string{
			fmt.Sprintf("Work was lost in %s: %s in all%s.", count(len(filter(s.Events, summary.Event.LostWork)), "event"), total(w.AtRisk.Lost), unmeasured(w.AtRisk.Lost)),
			sentence("Saves that fell short: ", those(causes["timeout"], "timed out"), those(causes["failed"], "failed"),
				those(causes["interrupted"]+causes[""], "cut off"), those(causes["skipped"], "skipped"), those(causes["dry run"], "in a dry run")),
		}
	}
	if len(w.InDoubt)+len(s.Unreported) > 0 {
		lines = append(lines, fmt.Sprintf("Possibly lost: %s in doubt, and %s that ended without a report.", count(len(w.InDoubt), "save"), count(len(s.Unreported), "boot")))
	}
	saves := func(title, amount string, list []summary.Shortfall) table {
		return tableOf(title, list, []column{vmColumn, whenColumn, handlerColumn, {"Result", word}, {amount, number}, whyColumn}, func(l summary.Shortfall) []string {
			return []string{l.VM.Name, when(l.At), l.Handler, result(l.Result), spanIfKnown(l.AtRiskMS), l.Cause}
		})
	}
	cut := filter(s.Events, func(e summary.Event) bool { return e.TookVM() && e.Progress == summary.Cut })
	return section{"lost", "Lost work", lines, nil, []table{
		saves("Lost", "Lost", w.Lost),
		saves("In doubt", "At risk", w.InDoubt),
		tableOf("Cut half way", cut, []column{vmColumn, whenColumn, zoneColumn, {"Event", word}, {"Unfinished", prose}}, func(e summary.Event) []string {
			var unfinished []string
			for _, h := range e.Handlers {
				if h.Result == "" || h.Result == event.Interrupted {
					unfinished = append(unfinished, h.Name)
				}
			}
			return []string{e.VM.Name, when(e.At), e.VM.Zone, string(e.Reason), strings.Join(unfinished, ", ")}
		}),
		tableOf("Ended without a report: a host failure or a dead agent", s.Unreported,
			[]column{vmColumn, {"Last heard", word}, handlerColumn, {"Unsaved", number}, {"Since then", prose}}, unreportedRow),
		tableOf("Other handlers that fell short", w.OtherShortfalls, []column{vmColumn, whenColumn, handlerColumn, {"Result", word}, whyColumn}, func(l summary.Shortfall) []string {
			return []string{l.VM.Name, when(l.At), l.Handler, result(l.Result), l.Cause}
		}),
	}}
}

func unmeasured(a summary.Amount) string {
	if a.Unmeasured == 0 || a.Unmeasured == a.Saves {
		return ""
	}
	return ", beside " + count(a.Unmeasured, "save") + " of unknown age"
}

func unreportedRow(b summary.Boot) []string {
	since, unsaved := "silent", ""
	if !b.NextBootAt.IsZero() {
		since = "booted again at " + when(b.NextBootAt)
	}
	if b.LastNoteDamaged {
		since += "; its last note is damaged"
	}
	if b.ReportMayBeDamaged {
		since += "; its report may be among those skipped"
	}
	if len(b.Unsaved) > 0 {
		unsaved = spanIfKnown(b.MostUnsaved().UnsavedMS)
	}
	return []string{b.VM.Name, when(b.LastHeard), b.MostUnsaved().Handler, unsaved, since}
}
