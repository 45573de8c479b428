package shutdown_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/watcher"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, so -rapid.seed can still choose other plans.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1000")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// drawn is a handler of a random plan. Its order refers only to earlier ones.
type drawn struct {
	name             string
	after, needs     []string
	reserve, timeout time.Duration
	flush, leftOut   bool
}

func drawPlan(t *rapid.T) (plan []drawn, yaml string, works map[string]work) {
	tenths := func(label string, most int) time.Duration {
		return time.Duration(rapid.IntRange(0, most).Draw(t, label)) * 100 * time.Millisecond
	}
	rarely := func(label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }
	works = map[string]work{}
	var lines []string
	for i := range rapid.IntRange(1, 12).Draw(t, "handlers") {
		h := drawn{name: fmt.Sprint("h", i), reserve: tenths("reserve", 40), flush: rarely("flush"), leftOut: rarely("left out")}
		line := fmt.Sprintf("- {name: %s, command: unused, reserve: %s", h.name, h.reserve)
		for _, earlier := range plan {
			if rarely("needs") && !earlier.leftOut && !h.leftOut {
				h.needs = append(h.needs, earlier.name)
			} else if rarely("after") {
				h.after = append(h.after, earlier.name)
			}
		}
		if rarely("has a timeout") {
			h.timeout = h.reserve + time.Millisecond + tenths("timeout", 100)
		}
		for _, key := range []struct {
			given bool
			text  string
		}{
			{h.after != nil, "after: [" + strings.Join(h.after, ", ") + "]"}, {h.needs != nil, "needs: [" + strings.Join(h.needs, ", ") + "]"},
			{h.timeout > 0, "timeout: " + h.timeout.String()}, {h.flush, "type: flush"}, {h.leftOut, "when: maintenance"},
		} {
			if key.given {
				line += ", " + key.text
			}
		}
		length := tenths("length", 150)
		works[h.name] = []work{takes(length), takes(length), failsAfter(length), stuck, panics}[rapid.IntRange(0, 4).Draw(t, "work")]
		plan, lines = append(plan, h), append(lines, line+"}")
	}
	return plan, "handlers:\n" + strings.Join(rapid.Permutation(lines).Draw(t, "order"), "\n"), works
}

func TestInvariantsOfRandomPlans(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plan, yaml, works := drawPlan(t)
		cfg, err := config.Parse("random.yaml", []byte(yaml))
		if err != nil && strings.Contains(err.Error(), "reserves do not fit") {
			t.Skip()
		} else if err != nil {
			t.Fatalf("%v\n%s", err, yaml)
		}
		t.Log(yaml)
		rapid.SyncTest(t, func(t *rapid.T) {
			r := rigFor(t, cfg, works)
			defer r.close()
			r.preempt()
			pass(25 * s)
			report := r.state().Report
			expect(t, "ended by the deadline", report.Ended, true)
			for _, h := range plan {
				checkHandler(t, h, report)
			}
			pass(2 * stuckFor) // those that were stuck return, and must change nothing
			checkOneResultEach(t, r, report)
			for _, slot := range cfg.Plan.Schedule(event.Preemption) {
				if h := report.Handler(slot.Name); h.Took() > slot.Most || h.Result == event.Timeout && h.Took() < slot.Least {
					t.Errorf("%s ran %s, and check promised %s to %s", h.Name, h.Took(), slot.Least, slot.Most)
				}
			}
		})
	})
}

func checkHandler(t *rapid.T, h drawn, report *event.Report) {
	got := report.Handler(h.name)
	var turn event.Millis
	for _, name := range slices.Concat(h.after, h.needs) {
		turn = max(turn, report.Handler(name).EndMS)
	}
	goesLast := h.flush && h.after == nil && h.needs == nil
	if got.StartMS < turn || got.StartMS > turn && !goesLast {
		t.Errorf("%s started at %v ms, and its turn came at %v", h.name, got.StartMS, turn)
	}
	unmet := slices.ContainsFunc(h.needs, func(name string) bool { return report.Handler(name).Result != event.OK })
	expect(t, h.name+" is skipped", got.Result == event.Skipped, h.leftOut || unmet)
	if got.Result == event.Timeout && got.Took() < h.reserve {
		t.Errorf("%s was cut after %s, and reserves %s", h.name, got.Took(), h.reserve)
	}
	if h.timeout > 0 && got.Took() > h.timeout {
		t.Errorf("%s ran %s, past its timeout of %s", h.name, got.Took(), h.timeout)
	}
}

func checkOneResultEach(t *rapid.T, r *rig, report *event.Report) {
	results, runs := map[string]int{}, strings.Fields(r.ran())
	for _, entry := range r.journal() {
		if entry.Kind == event.Ended {
			results[entry.Handler]++
		}
	}
	for _, h := range report.Handlers {
		expect(t, "results of "+h.Name, results[h.Name], 1)
	}
	expect(t, "distinct runs", len(slices.Compact(slices.Clone(runs))), len(runs))
	expect(t, "the replayed journal", timeline(event.Replay(r.journal())), timeline(report))
}

// However the sources come and go, an event's deadline only moves forward, a
// handler runs at most once in it, and the engine is armed once all are idle.
func TestInvariantsOfRandomSignals(t *testing.T) {
	notices := []event.Notice{
		{Source: watcher.FromPreempted, Reason: event.Preemption}, {Source: event.FromLogind, Reason: event.Shutdown},
		{Source: watcher.FromMaintenance, Reason: event.Maintenance}, {Source: watcher.FromMaintenance, Reason: event.Migration},
		{Source: event.FromTrigger, Reason: event.Shutdown},
		{Source: watcher.FromPreempted}, {Source: event.FromLogind}, {Source: watcher.FromMaintenance},
	}
	const config = `notice: 120
handlers: [{name: a, x}, {name: b, x, when: preemption}, {name: c, x, needs: b}, {name: m, x, when: [migration, shutdown]}, {name: z, x, after: [a, c], reserve: 2}]`
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			r := newRig(t, config, map[string]work{"a": takes(3 * s), "b": stuck, "m": takes(40 * s)})
			defer r.close()
			for _, notice := range rapid.SliceOfN(rapid.SampledFrom(notices), 1, 12).Draw(t, "notices") {
				r.notify(notice.Source, notice.Reason)
				if state := r.state(); notice.Reason == event.Preemption && !state.Draining {
					t.Errorf("a preemption left the engine %s", state.Phase)
				}
				pass(rapid.SampledFrom([]time.Duration{time.Millisecond, s, 20 * s, 200 * s, time.Hour}).Draw(t, "pause"))
			}
			for _, idle := range notices[5:] {
				r.notify(idle.Source, "")
			}
			pass(2 * time.Hour)
			expect(t, "phase", string(r.state().Phase), "armed")
			deadlines, started := map[string]event.Millis{}, map[string]bool{}
			for _, e := range r.journal() {
				if last, known := deadlines[e.EventID]; known && e.Terms != nil && e.Terms.DeadlineMS > last {
					t.Errorf("the deadline moved from %v to %v", last, e.Terms.DeadlineMS)
				} else if e.Terms != nil {
					deadlines[e.EventID] = e.Terms.DeadlineMS
				}
				if key := e.EventID + " " + e.Handler; e.Kind == event.Started {
					expect(t, key+" had started before", started[key], false)
					started[key] = true
				}
			}
		})
	})
}
