package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/record"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

const (
	// tight is the share of its time above which a handler is at risk.
	tight = 0.8
	// A gap that is off by more than this belongs to the other kind of notice.
	gapTolerance = time.Minute
)

func (e *examination) checkHistory(ctx context.Context) (findings []finding.Finding) {
	vm := control.Identify(ctx, string(e.config.RuntimeDir))
	stored, err := record.Read(string(e.config.StateDir))
	if err != nil {
		findings = append(findings, finding.Warned("history", err.Error(), "run doctor as the daemon's user"))
	}
	var newestFirst []*event.Report
	for _, s := range slices.Backward(record.Of(vm, stored)) {
		newestFirst = append(newestFirst, s.Report)
	}
	var untried []string
	var known *event.Instance
	if vm.Known() {
		known = &vm
	}
	for _, slot := range e.slots() {
		var runs []history.Run
		if i := slices.IndexFunc(e.config.Savers, func(s *checkpoint.Saver) bool { return s.Name() == slot.Name }); i >= 0 {
			runs = e.config.Savers[i].History(string(e.config.StateDir), known).Periodic
		}
		periodic := judgePeriodic(slot, runs)
		findings = append(findings, periodic...)
		if f, known := judgeDurations(slot, newestFirst); known {
			f.Handler = slot.Name
			findings = append(findings, f)
		} else if periodic == nil || !slices.ContainsFunc(runs, func(run history.Run) bool { return !run.AskLeftOut }) {
			untried = append(untried, slot.Name)
		}
	}
	if len(untried) > 0 {
		findings = append(findings, finding.Warned("duration", humanize.Shorten("never timed: "+strings.Join(untried, ", "), 200), "run `spot-agent rehearse`"))
	}
	return append(findings, judgeGap(e.config.Notice, newestFirst)...)
}

// slots gives each handler its time in the first reason for which it runs.
func (e *examination) slots() (slots []shutdown.Slot) {
	for _, reason := range event.Reasons {
		for _, slot := range e.config.Plan.Schedule(reason) {
			if slot.Runs && !slices.ContainsFunc(slots, func(s shutdown.Slot) bool { return s.Spec == slot.Spec }) {
				slots = append(slots, slot)
			}
		}
	}
	return slots
}

// judgeDurations fails a handler on its latest run, and only warns of older ones,
// whose cause may have been mended.
func judgeDurations(slot shutdown.Slot, newestFirst []*event.Report) (_ finding.Finding, known bool) {
	const remedy = "make it quicker, give it a `reserve` or a longer `timeout`, or create the VM with a 120s notice; then rehearse"
	var slowest time.Duration
	for _, report := range newestFirst {
		h := report.Handler(slot.Name)
		if h == nil || h.Result == "" || h.Result == event.Skipped || h.Result == event.Interrupted {
			continue
		}
		due := report.DueMS
		if r := report.Renewal; r != nil && h.StartMS >= r.AtMS {
			due = r.AtMS
		}
		has := min(slot.Most, slot.Cut-(h.StartMS-due).Duration())
		times := fmt.Sprintf("%s and has %s", humanize.Duration(h.Took()), humanize.Duration(max(has, 0)))
		switch latest := !known; {
		case latest && h.Result == event.Timeout && has <= h.Took()+time.Second:
			return finding.Failed("duration", "it last timed out: it ran "+times, remedy), true
		case latest && h.Result == event.Timeout:
			return finding.Warned("duration", "it last timed out, with less time than now: it ran "+times, "run `spot-agent rehearse`"), true
		case latest && h.Took() > has:
			return finding.Failed("duration", "it takes "+times, remedy), true
		case latest && h.Result == event.Failed:
			return finding.Warned("duration", "it last failed: "+h.Error, "see `spot-agent report`, mend it, and rehearse"), true
		case h.Took().Seconds() > tight*has.Seconds():
			return finding.Warned("duration", "it has taken "+times, remedy), true
		}
		slowest, known = max(slowest, h.Took()), true
	}
	return finding.Passed("duration", "it has taken at most %s and has %s", humanize.Duration(slowest), humanize.Duration(slot.Most)), known
}

// judgeGap compares `notice` with the latest preemption that had key and button.
func judgeGap(notice time.Duration, newestFirst []*event.Report) []finding.Finding {
	for _, report := range newestFirst {
		key := slices.IndexFunc(report.Signals, func(s event.Signal) bool {
			return s.Reason == event.Preemption && s.Source == watcher.FromPreempted && !s.AtStart
		})
		button := slices.IndexFunc(report.Signals, func(s event.Signal) bool {
			return s.Reason != "" && (s.Source == event.FromLogind || s.Source == event.FromTrigger)
		})
		if key < 0 || button < 0 {
			continue
		}
		gap := max((report.Signals[button].AtMS - report.Signals[key].AtMS).Duration(), 0)
		message := fmt.Sprintf("the power button last came %s after the key, and `notice` is %s", humanize.Duration(gap), notice)
		switch {
		case gap < notice-gapTolerance:
			return []finding.Finding{finding.Failed("notice", message, "set `notice: 0s`: handlers are promised time that this VM does not have")}
		case gap > notice+gapTolerance:
			return []finding.Finding{finding.Warned("notice", message, "set `notice: 120s`: handlers are cut two minutes early")}
		}
		return []finding.Finding{finding.Passed("notice", "%s", message)}
	}
	return nil
}
