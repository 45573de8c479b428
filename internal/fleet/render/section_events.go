package render

import (
	"cmp"
	"fmt"
	"slices"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/fleet/summary"
	"spot-agent/internal/ui/humanize"
)

func eventsSection(s *summary.Summary) section {
	c, p := s.Counts, s.Preemptions
	lines := []string{
		sentence("", count(c.Preemptions, "preemption"), some(c.Maintenance, "maintenance stop"), some(c.Shutdowns, "manual shutdown"), some(c.Other, "other stop")),
		sentence("Of these: ", those(c.UnderWay, "under way"), those(c.Cut, "cut half way"), those(c.Unknown, "whose last report is damaged")),
		sentence("Counted apart: ", those(c.Spared, "spared"), those(c.Pending, "with maintenance pending"), some(c.Migrations, "live migration"), some(c.Rehearsals, "rehearsal")),
		leaders("Preemptions by zone: ", p.ByZone), leaders("By machine type: ", p.ByMachineType), leaders("By group: ", p.ByGroup),
	}
	if len(p.Timeline) > 0 {
		busiest := slices.MaxFunc(p.Timeline, func(a, b summary.Period) int { return a.Count - b.Count })
		lines = append(lines, fmt.Sprintf("The most in one period: %s, in the %s from %s.", digits(busiest.Count), periodName(p.PeriodMS), when(busiest.Start)))
	}
	if p.Earlier > 0 {
		lines = append(lines, "The timeline leaves out "+count(p.Earlier, "preemption")+" from years ago.")
	}
	return section{"events", "Preemptions", lines, func() []markup { return []markup{timelinePlot(p), zonePlot(p.ByZone)} }, []table{
		tableOf("Latest events", s.Events, []column{whenColumn, vmColumn, zoneColumn, {"Event", word}, {"Outcome", prose}}, func(e summary.Event) []string {
			return []string{when(e.At), e.VM.Name, e.VM.Zone, eventName(e), outcome(e)}
		}),
	}}
}

func eventName(e summary.Event) string {
	if e.Kind == summary.Spared || e.Kind == summary.Rehearsal || e.Kind == summary.Pending {
		return string(e.Reason) + " (" + string(e.Kind) + ")"
	}
	return string(e.Reason)
}

func outcome(e summary.Event) string {
	var state, damage string
	switch {
	case e.Kind == summary.Pending:
		return "due at " + when(e.NoticedAt.Add(e.DueMS.Duration()))
	case e.Config.DryRun:
		state = "dry run"
	case e.Progress == summary.UnderWay:
		state = "under way"
	case e.Progress == summary.Cut && e.TookVM():
		state = "cut half way"
	}
	if e.LastReportDamaged {
		damage = "its last report is damaged"
	}
	var results []string
	for _, r := range append(slices.Clone(event.Results), "") {
		n := len(filter(e.Handlers, func(h format.Handler) bool { return h.Result == r }))
		results = append(results, those(n, cmp.Or(string(r), "with no result")))
	}
	return humanize.Join("; ", state, damage, humanize.Join(", ", results...))
}
