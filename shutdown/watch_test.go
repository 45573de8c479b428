package shutdown_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/shutdown"
)

// watch asks for a run of the first handler. Its result is "" until there is one.
func (r *rig) watch(ctx context.Context) (result func() event.Result) {
	ended := make(chan event.Result, 1)
	go func() { ended <- r.RunUnasked(ctx, r.plan.Specs()[0]).Result }()
	synctest.Wait()
	var got event.Result
	return func() event.Result {
		if synctest.Wait(); len(ended) > 0 {
			got = <-ended
		}
		return got
	}
}

func TestWhichRunsGoWithoutTheAsk(t *testing.T) {
	const signals = "process: {unit: a}, signal: "
	for keys, want := range map[string]string{
		"stop: {unit: a}":                      "periodic:true save:true save:false watch:true",
		signals + "USR1, until: {exit: true}":  "periodic:true save:true save:false watch:true",
		signals + "TERM":                       "periodic:true save:true save:false watch:true",
		signals + "KILL":                       "periodic:true save:true save:false watch:true",
		signals + "INT, watch: /data/*.pt":     "periodic:true save:true save:false watch:true",
		signals + "TERM, until: {file: /done}": "periodic:false save:false save:false watch:true",
		signals + "USR1, watch: /data/*.pt":    "periodic:false save:false save:false watch:true",
		"command: save":                        "periodic:false save:false save:false watch:true",
	} {
		synctest.Test(t, func(t *testing.T) {
			var runs []string
			for _, start := range []func(*rig){
				func(*rig) { pass(time.Hour) },
				func(r *rig) { r.save(0) },
				func(r *rig) { _, _ = r.Save(shutdown.SaveOptions{Force: true}) },
				func(r *rig) { r.watch(t.Context()) },
			} {
				r := newRig(t, "handlers: {name: job, type: checkpoint, path: /data, every: 1h, resume: undo, "+keys+"}", nil)
				r.WithholdResumes() // so that no command runs
				r.StartPeriodic()
				start(r)
				synctest.Wait()
				turn := r.turnsSoFar()[0]
				runs = append(runs, fmt.Sprintf("%s:%t", turn.Reason, turn.Unasked))
				expect(t, keys+": it is recorded for its resume", len(r.journal()) > 0, !turn.Unasked)
				r.close()
			}
			expect(t, keys, strings.Join(runs, " "), want)
		})
	}
}

func TestAWatchRunTakesItsPlaceAmongTheOthers(t *testing.T) {
	const m = time.Minute
	for name, c := range map[string]struct {
		work   work
		keys   string
		at     time.Duration
		starts string
		result event.Result
	}{
		"it leaves the beat alone":           {takes(m), ", every: 10m", 3 * m, "job:watch@3m0s job:periodic@10m0s job:periodic@20m0s", event.OK},
		"it follows a periodic run":          {takes(2 * m), ", every: 15m", 16 * m, "job:periodic@15m0s job:watch@17m0s", event.OK},
		"a beat waits for it":                {takes(2 * m), ", every: 15m", 14 * m, "job:watch@14m0s job:periodic@16m0s", event.OK},
		"it has a periodic run's limit":      {takes(5*m + s), "", 0, "job:watch@0s", event.Timeout},
		"it never starts beside a stuck one": {stuck, ", every: 15m, timeout: 1m", 20 * m, "job:periodic@15m0s", event.Failed},
		"a panic is its result":              {panics, "", 0, "job:watch@0s", event.Failed},
	} {
		synctest.Test(t, func(t *testing.T) {
			zero, r := time.Now(), newRig(t, "handlers: {name: job, type: checkpoint, x"+c.keys+"}", map[string]work{"job": c.work})
			defer r.close()
			r.StartPeriodic()
			pass(c.at)
			result := r.watch(t.Context())
			pass(25*m - c.at)
			expect(t, name, r.starts(zero), c.starts)
			expect(t, name, result(), c.result)
		})
	}
}

func TestWatchRunsInARowDoNotStarveTheTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero, r := time.Now(), newRig(t, "handlers: {name: job, type: checkpoint, x, every: 90s}", map[string]work{"job": takes(time.Minute)})
		defer r.close()
		r.StartPeriodic()
		for range 3 {
			r.RunUnasked(t.Context(), r.plan.Specs()[0])
		}
		expect(t, r.starts(zero), strings.HasPrefix(r.starts(zero), "job:watch@0s job:watch@1m0s job:periodic@2m0s job:watch@3m0s"), true)
	})
}

func TestANoticeTakesOverAWatchRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero, r := time.Now(), newRig(t, "handlers: {name: job, type: checkpoint, x}", map[string]work{"job": inTurn(takes(time.Minute), takes(s), takes(s))})
		defer r.close()
		r.StartPeriodic()
		first := r.watch(t.Context())
		pass(s)
		r.preempt()
		expect(t, "the run that was under way", first(), event.Interrupted)
		second := r.watch(t.Context())
		pass(9 * s)
		expect(t, "a request in the event", second(), "")
		r.spare()
		pass(s)
		expect(t, "that request afterwards", second(), event.OK)
		expect(t, "starts", r.starts(zero), "job:watch@0s job:preemption@1s job:watch@10s")
	})
}

func TestAWatchRequestThatIsWithdrawnStartsNothingAndCutsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = "handlers: {name: job, type: checkpoint, x}"
		zero, r := time.Now(), newRig(t, text, map[string]work{"job": takes(time.Minute)})
		defer r.close()
		r.StartPeriodic()
		ctx, withdraw := context.WithCancel(t.Context())
		running, waiting := r.watch(ctx), r.watch(ctx)
		withdraw()
		expect(t, "both callers are let go", running() == event.Interrupted && waiting() == event.Interrupted, true)
		pass(time.Hour)
		expect(t, "the run's end", r.logged.LastEntry().Message, "watch checkpoint saved")
		r.SetPlan(parse(t, text).Plan)
		expect(t, "a handler of the config before", r.watch(t.Context())(), event.Interrupted)
		expect(t, "starts", r.starts(zero), "job:watch@0s")
	})
}
