package shutdown_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"spot-agent/event"
	"spot-agent/internal/proc"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

const saving = `
handlers:
- {name: job, type: checkpoint, x}
- {name: copy, x, needs: job}
- {name: web, type: drain, x}
- {name: tell, x, after: job}
- {name: disks, type: flush, x}`

const once, twice = "copy disks job tell web", "copy copy disks disks job job tell web"

// inTurn does each work once, and the last from then on.
func inTurn(works ...work) work {
	var calls atomic.Int32
	return func(ctx context.Context) error { return works[min(int(calls.Add(1)), len(works))-1](ctx) }
}

func (r *rig) warn() {
	r.notify(watcher.FromMaintenance, event.Maintenance)
	pass(55 * time.Minute)
}

func (r *rig) stopIn(d time.Duration) {
	r.announce(watcher.Announcement{Source: watcher.FromShutdownDetails, Reason: event.Shutdown, Announced: time.Now().Add(d)})
	synctest.Wait()
}

func TestACheckpointWhoseJobWorkedOnIsTakenAgain(t *testing.T) {
	graceful := func(r *rig) { r.stopIn(10 * time.Minute) }
	trigger := func(r *rig) { r.notify(event.FromTrigger, event.Shutdown) }
	for name, c := range map[string]struct {
		settings    string
		first, then func(*rig)
		gap         time.Duration
		ran         string
	}{
		"maintenance, then a preemption":         {"", (*rig).warn, (*rig).preempt, 2 * time.Minute, twice},
		"maintenance, then its button":           {"", (*rig).warn, (*rig).button, 5 * time.Minute, twice},
		"a long notice, then its button":         {"notice: 120s", (*rig).preempt, (*rig).button, 2 * time.Minute, twice},
		"more notice than was configured":        {"", (*rig).preempt, (*rig).button, 2 * time.Minute, twice},
		"a graceful stop, then its button":       {"", graceful, (*rig).button, 10 * time.Minute, twice},
		"a graceful stop, then a preemption":     {"", graceful, (*rig).preempt, time.Minute, twice},
		"key and button together":                {"", (*rig).preempt, (*rig).button, 0, once},
		"a slow button":                          {"", (*rig).preempt, (*rig).button, 15 * s, once},
		"a long notice with the button at once":  {"notice: 120s", (*rig).preempt, (*rig).button, 5 * s, once},
		"the key after the button":               {"notice: 120s", (*rig).button, (*rig).preempt, 20 * s, once},
		"a trigger late in the same shutdown":    {"", (*rig).button, trigger, time.Minute, once},
		"the same notice again":                  {"notice: 120s", (*rig).preempt, (*rig).preempt, time.Minute, once},
		"maintenance while the job still saves":  {"", (*rig).warn, (*rig).preempt, s, once},
		"a warning of maintenance in an hour":    {"notice: 120s", (*rig).preempt, func(r *rig) { r.notify(watcher.FromMaintenance, event.Maintenance) }, time.Minute, once},
		"maintenance, then key and button apart": {"", (*rig).warn, func(r *rig) { r.preempt(); pass(15 * s); r.button() }, time.Minute, twice},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, c.settings+saving, map[string]work{"job": takes(2 * s), "copy": takes(s)})
				defer r.close()
				c.first(r)
				pass(c.gap)
				c.then(r)
				pass(10 * s)
				expect(t, "runs", r.ran(), c.ran)
				expect(t, "results", r.state().Report.Summary(), "job=ok copy=ok web=ok tell=ok disks=ok")
				expect(t, "phase", r.state().Phase, shutdown.Ended)
			})
		})
	}
}

func TestASecondCheckpointNeitherHidesNorEndangersTheFirst(t *testing.T) {
	gone := func(context.Context) error { return fmt.Errorf("job: %w", proc.ErrNotRunning) }
	for name, c := range map[string]struct {
		job              work
		ran, want, notes string
	}{
		"in order": {takes(2 * s), twice,
			"job=ok@57m0s-57m2s copy=ok@57m2s-57m3s web=ok@55m0s-55m0s tell=ok@55m2s-55m2s disks=ok@57m3s-57m3s", "[ok] "},
		"it is cut": {inTurn(takes(2*s), stuck), "copy disks disks job job tell web",
			"job=timeout@57m0s-57m23s copy=ok@55m2s-55m3s web=ok@55m0s-55m0s tell=ok@55m2s-55m2s disks=ok@57m23s-57m23s", "[ok] "},
		"it would be cut": {takes(40 * s), once,
			"job=ok@55m0s-55m40s copy=ok@55m40s-55m41s web=ok@55m0s-55m0s tell=ok@55m40s-55m40s disks=ok@55m41s-55m41s", "[] it takes 40s, and only 23s were left"},
		"the job has exited": {inTurn(takes(2*s), gone), "copy disks job job tell web",
			"job=ok@55m0s-55m2s copy=ok@55m2s-55m3s web=ok@55m0s-55m0s tell=ok@55m2s-55m2s disks=ok@55m3s-55m3s", "[] job: " + proc.ErrNotRunning.Error()},
		"the first failed": {inTurn(failsAfter(2*s), takes(2*s)), "copy disks disks job job tell web",
			"job=ok@57m0s-57m2s copy=ok@57m2s-57m3s web=ok@55m0s-55m0s tell=ok@55m2s-55m2s disks=ok@57m3s-57m3s", "[failed] "},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, saving, map[string]work{"job": c.job, "copy": takes(s)})
				defer r.close()
				r.warn()
				pass(2 * time.Minute)
				r.preempt()
				pass(time.Minute)
				expect(t, "runs", r.ran(), c.ran)
				r.wantTimeline(c.want)
				job, earlier := event.Replay(r.journal()).Handler("job"), []event.Result{}
				for _, run := range job.Earlier {
					earlier = append(earlier, run.Result)
				}
				expect(t, "the record", fmt.Sprintf("%s %s", earlier, job.NotRepeated), c.notes)
			})
		})
	}
}

func TestACopyThatASecondCheckpointOvertakesIsNotOK(t *testing.T) {
	for took, want := range map[time.Duration]event.Result{70 * s: event.Unconfirmed, 50 * s: event.OK} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, saving, map[string]work{"job": takes(2 * s), "copy": takes(took)})
			defer r.close()
			r.warn()
			pass(time.Minute)
			r.preempt()
			pass(time.Minute)
			expect(t, "the job's earlier turns", len(r.state().Report.Handler("job").Earlier), 1)
			expect(t, "the copy", r.state().Report.Handler("copy").Result, want)
		})
	}
}

func TestWhatNeededAFailedCheckpointRunsAfterAGoodOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `handlers: [{name: job, type: checkpoint, x}, {name: web, type: drain, x, needs: job}]`,
			map[string]work{"job": inTurn(failsAfter(s), takes(s))})
		defer r.close()
		r.warn()
		pass(time.Minute)
		r.preempt()
		pass(time.Minute)
		expect(t, "results", r.state().Report.Summary(), "job=ok web=ok")
	})
}

func TestARestartedAgentFinishesTheSecondCheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		works := map[string]work{"job": takes(2 * s)}
		first, second, noticed := newRig(t, saving, works), newRig(t, saving, works), time.Now()
		defer first.close()
		defer second.close()
		first.warn()
		pass(5 * time.Minute)
		first.button()
		pass(s)
		second.CarryOn(first.journal(), noticed)
		second.button()
		pass(time.Minute)
		expect(t, "runs", second.ran(), "copy disks job")
		expect(t, "deadline", second.state().Deadline.Sub(noticed), time.Hour+25*s)
	})
}

// However the signals come, every turn ends, a handler starts at most once for each
// signal, and the flush comes after the last checkpoint.
func TestInvariantsOfRepeats(t *testing.T) {
	signals := []func(*rig){(*rig).warn, (*rig).preempt, (*rig).button, func(r *rig) { r.stopIn(5 * time.Minute) }}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			works := rapid.SliceOfN(rapid.SampledFrom([]work{takes(0), takes(3 * s), takes(30 * s), failsAfter(s), stuck}), 1, 3)
			r := newRig(t, "notice: 120s"+saving, map[string]work{"job": inTurn(works.Draw(t, "job")...), "copy": inTurn(works.Draw(t, "copy")...)})
			defer r.close()
			drawn := rapid.SliceOfN(rapid.SampledFrom(signals), 1, 5).Draw(t, "signals")
			for _, signal := range drawn {
				signal(r)
				pass(rapid.SampledFrom([]time.Duration{0, s, 20 * s, 2 * time.Minute, 10 * time.Minute}).Draw(t, "pause"))
			}
			pass(2 * time.Hour)
			report := r.state().Report
			expect(t, "phase", r.state().Phase, shutdown.Ended)
			expect(t, "the replayed journal", timeline(event.Replay(r.journal())), timeline(report))
			for _, h := range report.Handlers {
				expect(t, h.Name+" has a result", h.Result != "", true)
				expect(t, h.Name+" ran at most once a signal", len(h.Earlier) < len(drawn), true)
			}
			if job, disks := report.Handler("job"), report.Handler("disks"); disks.NotRepeated == "" && disks.StartMS < job.EndMS {
				t.Errorf("nothing flushed the last checkpoint: %s", timeline(report))
			}
		})
	})
}
