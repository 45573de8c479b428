package summary

import (
	"fmt"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
)

func TestWhatAnEventCountsAs(t *testing.T) {
	type report = format.Report
	for name, c := range map[string]struct {
		change func(*report)
		counts Counts
		lost   int
	}{
		"preempted":    {func(*report) {}, Counts{Preemptions: 1}, 1},
		"back again":   {func(r *report) { r.Closed = event.Rebooted }, Counts{Preemptions: 1}, 1},
		"stopped":      {func(r *report) { r.Reason = event.Shutdown }, Counts{Shutdowns: 1}, 1},
		"maintained":   {func(r *report) { r.Reason = event.Maintenance }, Counts{Maintenance: 1}, 1},
		"a new reason": {func(r *report) { r.Reason = "eviction" }, Counts{Other: 1}, 1},
		"migrated":     {func(r *report) { r.Reason = event.Migration }, Counts{Migrations: 1}, 0},
		"spared":       {func(r *report) { r.Closed = event.Spared }, Counts{Spared: 1}, 0},
		"replaced":     {func(r *report) { r.Closed = event.Replaced }, Counts{}, 0},
		"rehearsed":    {func(r *report) { r.Rehearsal, r.Ended = true, false }, Counts{Rehearsals: 1}, 0},
		"cut":          {func(r *report) { r.Ended = false }, Counts{Preemptions: 1, Cut: 1}, 1},
		"under way":    {func(r *report) { r.Ended, r.NoticedAt = false, ago(24*time.Second) }, Counts{Preemptions: 1, UnderWay: 1}, 0},
		"cut and back before its deadline": {
			func(r *report) { r.Ended, r.Closed, r.NoticedAt = false, event.Rebooted, ago(24*time.Second) }, Counts{Preemptions: 1, Cut: 1}, 1},
		"not yet due": {
			func(r *report) {
				r.Reason, r.Ended, r.DueMS, r.DeadlineMS = event.Maintenance, false, *ms(55 * minute), *ms(hour)
			}, Counts{Pending: 1}, 0},
	} {
		s := summarize(t, with(preempted("a", 30*minute, save(event.Interrupted, hour)), c.change))
		want(t, name, s.Counts, c.counts)
		want(t, name+", lost", len(s.Work.Lost), c.lost)
	}
}

func TestAVMThatWritesLongAfterItsDeadlineWasSpared(t *testing.T) {
	s := summarize(t, preempted("a", hour, save(event.Failed, hour)), heard("a", minute))
	want(t, "counts", s.Counts, Counts{Spared: 1})
	want(t, "running", names(s.Running), []string{"a"})
}

func describeShortfall(s Shortfall) string {
	return fmt.Sprintf("%s %s %s: %s", s.VM.Name, s.Handler, s.Result, s.Cause)
}

func TestADamagedLastReportIsNoCut(t *testing.T) {
	first := with(preempted("a", hour, save("", hour), format.Handler{Name: "web"}), func(r *format.Report) { r.Ended = false })
	s := summarize(t, heard("a", 3*hour), first, torn{preempted("a", hour)})
	want(t, "counts", s.Counts, Counts{Preemptions: 1, Unknown: 1})
	want(t, "in doubt", each(s.Work.InDoubt, describeShortfall), []string{"a train : its last report is damaged"})
	want(t, "lost, fallen short and unreported", len(s.Work.Lost)+len(s.Work.OtherShortfalls)+len(s.Unreported), 0)
	want(t, "incomplete", s.Incomplete, false)

	s = summarize(t, first)
	want(t, "with no later revision", each(s.Work.Lost, describeShortfall), []string{"a train : the VM was cut half way"})
}

func TestLostWork(t *testing.T) {
	timedOut, unmeasured := save(event.Timeout, 30*minute), save(event.Failed, 0)
	timedOut.Cause, unmeasured.AtRiskMS = "cut while uploading", nil
	s := summarize(t,
		preempted("saved", hour, save(event.OK, 10*minute), format.Handler{Name: "hook", Result: event.Failed, Cause: "exit status 1"}, format.Handler{Name: "idle", Result: event.Skipped}),
		preempted("doubtful", hour, save(event.Unconfirmed, 20*minute)),
		preempted("unmeasured", hour, unmeasured),
		preempted("slow", hour, timedOut),
		with(preempted("dry", hour, save(event.Skipped, 40*minute), format.Handler{Name: "hook", Result: event.Skipped}), func(r *format.Report) { r.Config.DryRun = true }),
		with(heard("running", 5*minute), func(n *format.Note) { n.Saves = []format.Save{{Handler: "train", UnsavedSince: ago(12 * minute)}} }),
	)
	want(t, "lost", each(s.Work.Lost, describeShortfall), []string{"dry train skipped: dry run: no handler is run", "slow train timeout: cut while uploading", "unmeasured train failed: "})
	want(t, "in doubt", each(s.Work.InDoubt, describeShortfall), []string{"doubtful train unconfirmed: "})
	want(t, "others", each(s.Work.OtherShortfalls, describeShortfall), []string{"saved hook failed: exit status 1"})
	one := func(d time.Duration) Amount { return Amount{1, 0, *ms(d), *ms(d), *ms(d)} }
	want(t, "at risk", s.Work.AtRisk, Risk{
		Amount{5, 1, *ms(100 * minute), *ms(25 * minute), *ms(40 * minute)},
		one(10 * minute), one(20 * minute), Amount{3, 1, *ms(70 * minute), *ms(35 * minute), *ms(40 * minute)},
	})
	want(t, "unsaved now", s.Work.UnsavedNow, one(7*minute))
}

func TestDeadlines(t *testing.T) {
	ran := func(name string, result event.Result, end event.Millis) format.Handler {
		return format.Handler{Name: name, Started: true, Result: result, StartMS: 1000, EndMS: end, CutMS: 11_000}
	}
	s := summarize(t,
		preempted("a", hour, ran("train", event.OK, 3000), ran("web", event.OK, 2000)),
		preempted("b", hour, ran("train", event.Failed, 5000), ran("web", event.Timeout, 10_990)),
		preempted("c", hour, ran("train", event.OK, 10_000), ran("web", event.Interrupted, 1000), format.Handler{Name: "idle", Result: event.Skipped}),
		with(preempted("d", hour, ran("train", event.Timeout, 11_000)), func(r *format.Report) { r.Rehearsal = true }),
	)
	describe := func(d Deadline) string {
		return fmt.Sprintf("%s: %d runs, %d timeouts, median %.2f, worst %.2f on %s", d.Handler, d.Runs, d.Timeouts, d.MedianShare, d.Worst.Share, d.Worst.VM.Name)
	}
	want(t, "real", each(s.Deadlines, describe), []string{"web: 2 runs, 1 timeouts, median 0.55, worst 1.00 on b", "train: 3 runs, 0 timeouts, median 0.40, worst 0.90 on c"})
	want(t, "rehearsed", each(s.RehearsalDeadlines, describe), []string{"train: 1 runs, 1 timeouts, median 1.00, worst 1.00 on d"})
}

func TestWhereAndWhen(t *testing.T) {
	p := query{since: day}.of(t,
		preempted("a", 90*minute, save(event.Failed, hour)), preempted("b", 100*minute), preempted("old", 25*hour),
		with(preempted("c", 23*hour), func(r *format.Report) { r.VM.Zone = "zone-0" }),
	).Preemptions
	want(t, "zones", p.ByZone, []Tally{{"zone-a", 2}, {"zone-0", 1}})
	want(t, "periods", filter(p.Timeline, func(p Period) bool { return p.Count > 0 }), []Period{{ago(23 * hour), 1, 0}, {ago(2 * hour), 2, 1}})
	want(t, "length", len(p.Timeline), 25)

	p = summarize(t, preempted("a", 50*minute), with(preempted("lost in time", 0), func(r *format.Report) { r.NoticedAt = time.Unix(0, 0) })).Preemptions
	want(t, "periods and earlier ones", []int{len(p.Timeline), p.Earlier}, []int{51, 1})
}

// A shutdown goes on beside a flush, and may take the network before that ends.
func TestAFlushThatOutlastsTheNetworkIsNoCut(t *testing.T) {
	flushing := func(others ...format.Handler) *format.Report {
		return with(preempted("a", hour, append(others, format.Handler{Name: "disks", Type: "flush"})...), func(r *format.Report) { r.Ended = false })
	}
	s := summarize(t, flushing(save(event.OK, hour)))
	want(t, "counts", s.Counts, Counts{Preemptions: 1})
	want(t, "saved", s.Work.AtRisk.Saved.Saves, 1)
	want(t, "others", each(s.Work.OtherShortfalls, describeShortfall), []string{"a disks : it had not ended when the VM was last heard"})

	want(t, "with a save unfinished", summarize(t, flushing(save("", hour))).Counts.Cut, 1)
	want(t, "as the next boot has it", summarize(t, with(flushing(save(event.OK, hour)), func(r *format.Report) { r.Closed = event.Rebooted })).Counts.Cut, 1)
}

func TestASecondTurnLosesOnlyTheWorkSinceTheFirst(t *testing.T) {
	for _, c := range []struct {
		first, second        event.Result
		saved, inDoubt, lost time.Duration
	}{
		{event.OK, event.OK, hour, 0, 0},
		{event.OK, "", hour, 0, 2 * minute},
		{event.OK, event.Timeout, hour, 0, 2 * minute},
		{event.OK, event.Unconfirmed, hour, 2 * minute, 0},
		{event.Unconfirmed, event.Interrupted, 0, hour, 2 * minute},
		{event.Unconfirmed, event.OK, hour, 0, 0},
	} {
		h := save(c.second, hour)
		h.Started, h.StartMS, h.Earlier = true, *ms(3 * minute), &format.EarlierSave{StartMS: *ms(minute), Result: c.first}
		risk := summarize(t, preempted("a", hour, h)).Work.AtRisk
		want(t, fmt.Sprint(c.first, ", then ", c.second),
			[]time.Duration{risk.Saved.TotalMS.Duration(), risk.InDoubt.TotalMS.Duration(), risk.Lost.TotalMS.Duration()}, []time.Duration{c.saved, c.inDoubt, c.lost})
	}
}
