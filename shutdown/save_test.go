package shutdown_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"spot-agent/event"
	"spot-agent/shutdown"
)

func (r *rig) save(timeout time.Duration, names ...string) *shutdown.Save {
	r.t.Helper()
	save, err := r.Save(shutdown.SaveOptions{Names: names, Timeout: timeout})
	if err != nil {
		r.t.Fatalf("%v", err)
	}
	synctest.Wait()
	return save
}

// results gives "a=ok b=timeout", and "…" after it until the save is over.
func results(save *shutdown.Save) string {
	report := save.Report()
	var parts []string
	for _, h := range report.Handlers {
		parts = append(parts, fmt.Sprintf("%s=%s", h.Name, h.Result))
	}
	if !report.Over {
		parts = append(parts, "…")
	}
	return strings.Join(parts, " ")
}

// starts gives "a:save@0s b:periodic@10m0s".
func (r *rig) starts(zero time.Time) string {
	var parts []string
	for _, turn := range r.turnsSoFar() {
		parts = append(parts, fmt.Sprintf("%s:%s@%s", turn.Handler, turn.Reason, turn.Started.Sub(zero)))
	}
	return strings.Join(parts, " ")
}

func TestWhenASaveRunsAndWhenItIsCut(t *testing.T) {
	const m = time.Minute
	for name, c := range map[string]struct {
		work            work
		keys            string
		at, timeout     time.Duration
		starts, results string
	}{
		"it leaves the beat alone":           {takes(m), ", every: 10m", 3 * m, 0, "job:save@3m0s job:periodic@10m0s job:periodic@20m0s", "job=ok"},
		"it follows a periodic run":          {takes(2 * m), ", every: 15m", 16 * m, 0, "job:periodic@15m0s job:save@17m0s", "job=ok"},
		"a beat waits for it":                {takes(2 * m), ", every: 15m", 14 * m, 0, "job:save@14m0s job:periodic@16m0s", "job=ok"},
		"it has a periodic run's limit":      {takes(5*m + s), "", 0, 0, "job:save@0s", "job=timeout"},
		"or the handler's timeout":           {takes(2 * m), ", timeout: 1m", 0, 0, "job:save@0s", "job=timeout"},
		"its own timeout replaces those":     {takes(9 * m), ", timeout: 1m", 0, 10 * m, "job:save@0s", "job=ok"},
		"its own timeout counts the wait":    {takes(2 * m), ", every: 15m", 16 * m, 2 * m, "job:periodic@15m0s job:save@17m0s", "job=timeout"},
		"and can end it before its turn":     {takes(2 * m), ", every: 15m", 16 * m, s, "job:periodic@15m0s", "job=timeout"},
		"it never starts beside a stuck one": {stuck, ", every: 15m, timeout: 1m", 20 * m, 0, "job:periodic@15m0s", "job=failed"},
		"`when` is for events":               {takes(s), ", when: maintenance", 0, 0, "job:save@0s", "job=ok"},
	} {
		synctest.Test(t, func(t *testing.T) {
			zero, r := time.Now(), newRig(t, "handlers: [{name: job, type: checkpoint, x"+c.keys+"}, {name: web, type: drain, x}]", map[string]work{"job": c.work})
			defer r.close()
			r.StartPeriodic()
			pass(c.at)
			save := r.save(c.timeout)
			expect(t, name+": state", r.state().Phase == shutdown.Armed && !r.state().Draining, true)
			pass(25*m - c.at)
			expect(t, name, r.starts(zero), c.starts)
			expect(t, name, results(save), c.results)
		})
	}
}

func TestASaveKeepsTheOrderOfItsHandlersAndStartsNoTimerWithoutADaemon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero, r := time.Now(), newRig(t, `handlers: [{name: b, type: checkpoint, x, after: between}, {name: between, x, after: a},
  {name: a, type: checkpoint, x, every: 1m}, {name: c, type: checkpoint, x}]`, map[string]work{"a": takes(s)})
		defer r.close()
		r.StartSaves()
		save := r.save(0, "B", "a", "b")
		expect(t, "b waits for", save.Report().Handlers[1].WaitsFor, "handler a")
		pass(time.Hour)
		expect(t, "starts", r.starts(zero), "a:save@0s b:save@1s")
		expect(t, "results", results(save), "a=ok b=ok")
	})
}

func TestWhatEndsASave(t *testing.T) {
	const text = "handlers: {name: job, type: checkpoint, x}"
	for name, c := range map[string]struct {
		act             func(*rig, *shutdown.Save)
		running, queued string
	}{
		"a notice":         {func(r *rig, _ *shutdown.Save) { r.preempt() }, "job=interrupted", "job=interrupted"},
		"a reload":         {func(r *rig, _ *shutdown.Save) { r.SetPlan(r.script(parse(r.t, text).Plan, nil)) }, "job= …", "job=interrupted"},
		"the agent's stop": {func(r *rig, _ *shutdown.Save) { r.EndPeriodic() }, "job= …", "job=interrupted"},
		"its caller":       {func(_ *rig, running *shutdown.Save) { running.Stop("stopped", false) }, "job=interrupted", "job= …"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, text, map[string]work{"job": takes(10 * s)})
			defer r.close()
			r.StartPeriodic()
			running, queued := r.save(0), r.save(0)
			c.act(r, running)
			synctest.Wait()
			expect(t, name+", to one that runs", results(running), c.running)
			expect(t, name+", to one that waits", results(queued), c.queued)
		})
	}
}

func TestASaveWaitsForARehearsal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero, r := time.Now(), newRig(t, "handlers: [{name: job, type: checkpoint, x}, {name: web, x}]", map[string]work{"web": takes(3 * s)})
		defer r.close()
		r.StartPeriodic()
		if _, err := r.Rehearse(r.plan, event.Notice{Reason: event.Preemption}); err != nil {
			t.Fatal(err)
		}
		save := r.save(0)
		pass(time.Minute)
		expect(t, "results", results(save), "job=ok")
		last := r.turnsSoFar()[2]
		expect(t, "its turn", fmt.Sprint(last.Reason, " ", last.Rehearsal, " ", last.Started.Sub(zero)), "save false 3s")
	})
}

func TestASaveStartsNothingBesideAnEventsRunThatIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "handlers: {name: job, type: checkpoint, x}", map[string]work{"job": stuck})
		defer r.close()
		r.StartPeriodic()
		r.preempt()
		pass(time.Minute)
		r.spare()
		save := r.save(0)
		pass(time.Minute)
		expect(t, "results", results(save), "job=failed")
		expect(t, "runs", r.ran(), "job")
	})
}

func TestWhichSavesAreRefused(t *testing.T) {
	plan := parse(t, `handlers:
- {name: train, type: checkpoint, x}
- {name: web, type: drain, x}
- {name: stops, type: checkpoint, stop: {unit: a}}
- {name: exits, type: checkpoint, signal: USR1, process: {unit: a}, until: {exit: true}}
- {name: keeps, type: checkpoint, stop: {unit: a}, path: /data}
- {name: terms, type: checkpoint, signal: TERM, process: {unit: a}, until: {file: /a}}
- {name: hopes, type: checkpoint, signal: USR1, process: {unit: a}}
- {name: follows, type: checkpoint, x, needs: web}
- {name: timed, type: checkpoint, signal: TERM, process: {unit: a}, until: {file: /a}, needs: web, every: 1h}`).Plan
	for names, want := range map[string]string{
		"TRAIN timed": "<nil>",
		"keeps":       "<nil>",
		"trian":       `there is no handler "trian": did you mean "train"?`,
		"web":         `"web" is of type drain, not a checkpoint`,
		"train stops": `"stops" would end its job`,
		"exits":       `"exits" would end its job`,
		"terms":       "SIGTERM, which ends most programs",
		"hopes":       "has no `until`",
		"follows":     "needs web",
		"":            "--force",
	} {
		options := shutdown.SaveOptions{Names: strings.Fields(names)}
		if got := fmt.Sprint(plan.CheckSave(options)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", names, got, want)
		}
		options.Force = true
		expect(t, names+" is refused with --force", plan.CheckSave(options) != nil, names == "trian" || names == "web")
	}
	if err := parse(t, "handlers: {name: web, x}").Plan.CheckSave(shutdown.SaveOptions{}); err == nil {
		t.Error("a plan with no checkpoint has a save")
	}
}

func TestSavesNeverOverlapAndAlwaysEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			seconds := func(label string, most int) time.Duration {
				return time.Duration(rapid.IntRange(0, most).Draw(t, label)) * s
			}
			took := seconds("took", 40)
			var running atomic.Int32
			var overlapped atomic.Bool
			var r *rig
			r = newRig(t, "handlers: {name: job, type: checkpoint, x, every: 20s}", map[string]work{"job": func(ctx context.Context) error {
				defer running.Add(-1)
				if running.Add(1) > 1 {
					// An event waits for no run that was cut, nor a timer for an event's.
					all := r.turnsSoFar()
					if last, this := all[len(all)-2].Reason, all[len(all)-1].Reason; this == event.Save || this == event.Periodic && last == event.Save {
						overlapped.Store(true)
					}
				}
				return takes(took)(ctx)
			}})
			defer r.close()
			r.StartPeriodic()
			saves := []*shutdown.Save{r.save(0)}
			for range rapid.IntRange(1, 15).Draw(t, "steps") {
				switch rapid.IntRange(0, 6).Draw(t, "step") {
				case 0, 1:
					saves = append(saves, r.save(seconds("timeout", 60)))
				case 2:
					saves[rapid.IntRange(0, len(saves)-1).Draw(t, "save")].Stop("stopped", rapid.Bool().Draw(t, "kill"))
				case 3:
					r.preempt()
				case 4:
					r.spare()
				}
				pass(seconds("pause", 30))
			}
			pass(20 * time.Minute)
			expect(t, "overlapped", overlapped.Load(), false)
			succeeded := 0
			for _, save := range saves {
				report := save.Report()
				expect(t, "over, with a result", report.Over && report.Handlers[0].Result != "", true)
				if report.Handlers[0].Result == event.OK {
					succeeded++
				}
			}
			// No save is ok on the strength of another's run.
			expect(t, "runs for each ok", strings.Count(r.starts(time.Now()), ":save@") >= succeeded, true)
		})
	})
}
