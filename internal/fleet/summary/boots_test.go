package summary

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
)

func TestHowABootEnds(t *testing.T) {
	type note = format.Note
	again := func(change func(*note)) *note {
		return with(with(heard("a", minute), func(n *note) { n.Boot, n.BootedAt = "again", ago(5*minute) }), change)
	}
	stopped := with(heard("a", 9*hour), func(n *note) { n.Stopped = true })
	spared := with(preempted("a", 3*hour), func(r *format.Report) { r.Closed = event.Spared })
	for name, c := range map[string]struct {
		stored                           []storable
		running, unreported, unprotected int
	}{
		"two heartbeats ago":       {[]storable{heard("a", 2*hour)}, 1, 0, 0},
		"silent for longer":        {[]storable{heard("a", 2*hour+minute)}, 0, 1, 0},
		"a damaged heartbeat":      {[]storable{heard("a", 3*hour), torn{heard("a", hour)}}, 1, 0, 0},
		"preempted":                {[]storable{heard("a", 10*minute), preempted("a", 5*minute)}, 0, 0, 0},
		"spared, and then silent":  {[]storable{heard("a", 3*hour), spared}, 0, 1, 0},
		"booted again":             {[]storable{heard("a", 10*minute), again(func(*note) {})}, 1, 1, 0},
		"renamed":                  {[]storable{heard("a", 10*minute), again(func(n *note) { n.VM.Name = "b" })}, 1, 1, 0},
		"recreated":                {[]storable{heard("a", 10*minute), again(func(n *note) { n.VM.ID = "new" })}, 1, 1, 0},
		"a namesake":               {[]storable{heard("a", 10*minute), again(func(n *note) { n.VM.ID, n.VM.Zone = "new", "zone-b" })}, 2, 0, 0},
		"a boot with no note":      {[]storable{heard("a", 10*minute), with(preempted("a", minute), func(r *format.Report) { r.Boot = "again" })}, 0, 1, 0},
		"stopped":                  {[]storable{stopped}, 0, 0, 1},
		"stopped, and then booted": {[]storable{stopped, again(func(*note) {})}, 1, 0, 0},
		"blind":                    {[]storable{again(func(n *note) { n.Blind = "no answer" })}, 1, 0, 1},
		"in a dry run":             {[]storable{again(func(n *note) { n.Config.DryRun = true })}, 1, 0, 1},
	} {
		s := summarize(t, c.stored...)
		want(t, name+": running, unreported, unprotected", []int{len(s.Running), len(s.Unreported), len(s.Unprotected)}, []int{c.running, c.unreported, c.unprotected})
	}
}

func TestAnUnreportedBootHasTheWorkOfItsLastNote(t *testing.T) {
	last := with(heard("a", 5*hour), func(n *format.Note) {
		n.Saves = []format.Save{{Handler: "little", UnsavedSince: ago(5*hour + minute)}, {Handler: "much", UnsavedSince: ago(5*hour + 20*minute)}}
	})
	boot := summarize(t, last, torn{preempted("b", 9*hour)}).Unreported[0]
	want(t, "unsaved", boot.MostUnsaved(), Unsaved{"much", ms(20 * minute)})
	want(t, "with damage long before", boot.ReportMayBeDamaged, false)
	want(t, "with damage at its end", summarize(t, last, torn{preempted("a", 5*hour)}).Unreported[0].ReportMayBeDamaged, true)
}

func TestAShortWindowKnowsWhatRuns(t *testing.T) {
	maintained := with(preempted("maintained", 3*hour), func(r *format.Report) { r.Reason, r.DeadlineMS = event.Maintenance, *ms(hour) })
	s := query{since: 10 * minute}.of(t,
		heard("quiet", 110*minute),
		heard("preempted", 50*minute), preempted("preempted", 30*minute),
		heard("maintained", 2*hour+minute), maintained,
		heard("missed now", 2*hour+5*minute), heard("missed before", 2*hour+15*minute),
	)
	want(t, "running", names(s.Running), []string{"quiet"})
	want(t, "unreported", names(s.Unreported), []string{"missed now"})
	want(t, "counts", s.Counts, Counts{})
}

func TestConfigs(t *testing.T) {
	running := func(vm, group, hash string, age int, handlers ...string) *format.Note {
		return with(heard(vm, minute), func(n *format.Note) {
			n.VM.Group, n.Config.Hash, n.ConfigSince, n.Handlers = group, hash, now.AddDate(0, 0, -age), handlers
		})
	}
	fleet := []storable{
		running("old", "train", "aaa", 3), running("new", "train", "bbb", 2),
		with(running("rolled back", "train", "ccc", 0), func(n *format.Note) { n.Stopped = true }),
		running("other group", "render", "ddd", 9),
		running("lone old", "", "eee", 4, "x", "y"), running("lone new", "", "fff", 3, "y", "x"),
		with(running("lone other", "", "999", 8, "x"), func(n *format.Note) { n.Config.Problem = "unknown key" }),
		with(preempted("taken", hour), func(r *format.Report) { r.Config.Fallback = "flush" }),
	}
	describe := func(o Outdated) string { return fmt.Sprint(o.VM.Name, o.Current) }
	configs := summarize(t, fleet...).Configs
	want(t, "outdated", each(configs.Outdated, describe), []string{"lone old[fff]", "old[bbb]"})
	want(t, "broken", names(configs.Broken), []string{"lone other"})
	want(t, "broken at events", each(configs.BrokenAtEvents, func(b BrokenAtEvent) string { return b.VM.Name }), []string{"taken"})
	want(t, "sets", len(configs.Sets), 4)

	configs = query{current: []string{"aa", "ddd", "eee", "fff", "999"}}.of(t, fleet...).Configs
	want(t, "outdated, as stated", each(configs.Outdated, describe), []string{"new[aa ddd eee fff 999]"})
}

func TestTheCurrentConfigIsTheLatestThatAVMHasTaken(t *testing.T) {
	// boot began so long ago, took its config some time after that, and runs.
	boot := func(vm, hash string, began, took time.Duration) *format.Note {
		return with(heard(vm, 0), func(n *format.Note) {
			n.Boot, n.VM.Group, n.Config.Hash, n.BootedAt, n.ConfigSince = fmt.Sprint(vm, began), "train", hash, ago(began), ago(took)
		})
	}
	ended := func(n *format.Note) *format.Note { n.WrittenAt = n.ConfigSince; return n }
	// A rollout of bbb has reached b and c, and not a.
	rollout := []storable{boot("a", "aaa", 9*hour, 9*hour), boot("b", "bbb", 9*hour, 5*hour), ended(boot("c", "bbb", 9*hour, 5*hour))}
	for name, c := range map[string]struct {
		since   []storable
		current string
	}{
		"under way":                    {nil, "bbb"},
		"rolled back by an attribute":  {[]storable{boot("d", "aaa", 9*hour, hour)}, "aaa"},
		"rolled back by a new VM":      {[]storable{boot("d", "aaa", hour, hour)}, "aaa"},
		"rolled back by a recreation":  {[]storable{boot("c", "aaa", hour, hour)}, "aaa"},
		"rolled back on a VM now gone": {[]storable{ended(boot("d", "aaa", 3*hour, 3*hour))}, "aaa"},
		"an old VM boots again":        {[]storable{boot("a", "aaa", hour, hour)}, "bbb"},
		"there and back in one boot":   {[]storable{boot("a", "aaa", 6*hour, hour)}, "aaa"},
		"a boot on the last good plan": {[]storable{with(boot("d", "aaa", hour, hour), func(n *format.Note) { n.Config.Fallback = "last-good" })}, "bbb"},
		"a VM that has a newer one":    {[]storable{with(boot("d", "aaa", hour, hour), func(n *format.Note) { n.Config.ChangeWaits = true })}, "bbb"},
	} {
		want(t, name, summarize(t, slices.Concat(rollout, c.since)...).Configs.Sets[0].Current, []string{c.current})
	}
}

func TestAWindowHasMaintenanceThatWasAnnouncedLongBefore(t *testing.T) {
	for _, warning := range []time.Duration{50 * minute, 5 * hour, 7 * day} {
		report := with(preempted("a", 3*hour+warning, save(event.Failed, hour)), func(r *format.Report) {
			r.Reason, r.DueMS, r.DeadlineMS = event.Maintenance, *ms(warning), *ms(warning + minute)
		})
		last := with(heard("a", 3*hour+10*minute), func(n *format.Note) { n.AnnouncedAt = report.NoticedAt })
		s := query{since: 2 * hour}.of(t, last, report)
		want(t, fmt.Sprint(warning, ", due before the window: unreported and events"), len(s.Unreported)+len(s.Events), 0)

		s = query{since: 3*hour + 20*minute}.of(t, last, report)
		want(t, fmt.Sprint(warning, ", due in it: unreported, stops and losses"), [3]int{len(s.Unreported), s.Counts.Maintenance, len(s.Work.Lost)}, [3]int{0, 1, 1})

		report.Reason = event.Preemption // which has come first, and joined the event
		timeline := query{since: 3*hour + 20*minute}.of(t, last, report).Preemptions.Timeline
		want(t, fmt.Sprint(warning, ", the timeline"), filter(timeline, func(p Period) bool { return p.Count > 0 }), []Period{{ago(3 * hour), 1, 1}})
	}
}
