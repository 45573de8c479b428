package shutdown_test

import (
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

const oneHandler = "handlers: [{name: a, x}]"

func TestDeadlines(t *testing.T) {
	for name, c := range map[string]struct {
		config string
		notice watcher.Announcement
		// announced is counted from now.
		announced, want time.Duration
	}{
		"preemption":                {"", watcher.Announcement{Reason: event.Preemption}, 0, 25 * s},
		"long notice":               {"notice: 120s", watcher.Announcement{Reason: event.Preemption}, 0, 145 * s},
		"already TRUE at start":     {"notice: 120s", watcher.Announcement{Reason: event.Preemption, AtStart: true}, 0, 25 * s},
		"attribute lengthens":       {"", watcher.Announcement{Reason: event.Preemption, Warning: new(120 * s)}, 0, 145 * s},
		"attribute shortens":        {"notice: 120s", watcher.Announcement{Reason: event.Preemption, Warning: new(0 * s)}, 0, 25 * s},
		"shutdown has no notice":    {"notice: 120s", watcher.Announcement{Reason: event.Shutdown}, 0, 25 * s},
		"graceful stop":             {"", watcher.Announcement{Reason: event.Shutdown}, 600 * s, 595 * s},
		"graceful stop in the past": {"", watcher.Announcement{Reason: event.Shutdown}, -600 * s, 25 * s},
		"migration":                 {"", watcher.Announcement{Reason: event.Migration}, 0, 60 * s},
		"maintenance":               {"", watcher.Announcement{Reason: event.Maintenance}, 3600 * s, 3595 * s},
		"own budget":                {"budget: 90\nos_reserve: 10", watcher.Announcement{Reason: event.Shutdown}, 0, 80 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, c.config, nil)
				defer r.close()
				if c.announced != 0 {
					c.notice.Announced = time.Now().Add(c.announced)
				}
				r.announce(c.notice)
				expect(t, "time to the deadline", time.Until(r.state().Deadline), c.want)
			})
		})
	}
}

func TestALaterSignalShortensTheDeadlineAndNeverLengthensIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "notice: 120\n"+oneHandler, map[string]work{"a": stuck})
		defer r.close()
		r.preempt()
		pass(10 * s)
		r.button()
		pass(10 * s)
		r.notify(event.FromTrigger, event.Shutdown)
		pass(time.Hour)
		r.wantTimeline("a=timeout@0s-35s")
		expect(t, "reason", r.state().Report.Reason, event.Preemption)
		expect(t, "runs", r.ran(), "a")
	})
}

func TestTheKeyAfterTheButtonStartsWhatWhenHadLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "notice: 120\nhandlers: [{name: a, x}, {name: b, x, when: preemption}, {name: c, x, needs: b}, {name: d, x, when: maintenance}]",
			map[string]work{"b": takes(s)})
		defer r.close()
		r.button()
		r.wantTimeline("a=ok@0s-0s b=skipped c=skipped d=skipped")
		pass(2 * s)
		r.preempt()
		expect(t, "phase", r.state().Phase, shutdown.Running)
		expect(t, "time left", time.Until(r.state().Deadline), 23*s)
		pass(time.Minute)
		r.wantTimeline("a=ok@0s-0s b=ok@2s-3s c=ok@3s-3s d=skipped")
		expect(t, "runs", r.ran(), "a b c")
	})
}

func TestASparedVMIsArmedAgainOnlyWhenEverySourceHasWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneHandler, map[string]work{"a": takes(5 * s)})
		defer r.close()
		r.preempt()
		r.button()
		r.notify(watcher.FromMaintenance, "")
		r.spare()
		pass(10 * s)
		expect(t, "phase with the button standing", r.state().Phase, shutdown.Ended)
		expect(t, "draining", r.state().Draining, true)
		r.notify(event.FromLogind, "")
		expect(t, "phase", r.state().Phase, shutdown.Armed)
		expect(t, "closure", r.state().Report.Closed, event.Spared)
		expect(t, "draining", r.state().Draining, false)
		r.preempt()
		expect(t, "runs", r.ran(), "a a")
	})
}

func TestAWithdrawalLetsRunningHandlersFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneHandler, map[string]work{"a": takes(5 * s)})
		defer r.close()
		r.preempt()
		r.spare()
		expect(t, "stopped", r.StopUnlessRunning(), false)
		pass(6 * s)
		r.wantTimeline("a=ok@0s-5s")
		expect(t, "phase", r.state().Phase, shutdown.Armed)
	})
}

func TestATriggeredShutdownLapsesOnlyWhenNoneIsPending(t *testing.T) {
	for _, goingDown := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, oneHandler, nil)
			defer r.close()
			r.goingDown = goingDown
			r.notify(event.FromTrigger, event.Shutdown)
			pass(89 * s)
			expect(t, "phase 59s past the cut", r.state().Phase, shutdown.Ended)
			pass(2 * s)
			expect(t, "still an event", r.state().Phase == shutdown.Ended, goingDown)
		})
	}
}

func TestMaintenance(t *testing.T) {
	announced := func(name string, test func(t *testing.T, r *rig)) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, oneHandler, map[string]work{"a": stuck})
				defer r.close()
				r.notify(watcher.FromMaintenance, event.Maintenance)
				pass(10 * time.Minute)
				expect(t, "phase", r.state().Phase, shutdown.Pending)
				expect(t, "draining", r.state().Draining, false)
				test(t, r)
			})
		})
	}
	announced("handlers start at the lead", func(t *testing.T, r *rig) {
		r.spare() // another key's idle word clears nothing
		pass(time.Hour)
		r.wantTimeline("a=timeout@55m0s-59m55s")
	})
	announced("a preemption starts them at once", func(t *testing.T, r *rig) {
		r.preempt()
		pass(time.Minute)
		r.wantTimeline("a=timeout@10m0s-10m25s")
		expect(t, "reason", r.state().Report.Reason, event.Preemption)
	})
	announced("it still comes after a cancelled shutdown", func(t *testing.T, r *rig) {
		r.button()
		expect(t, "reason", r.state().Report.Reason, event.Shutdown)
		r.notify(event.FromLogind, "")
		pass(time.Minute)
		expect(t, "phase", r.state().Phase, shutdown.Pending)
		pass(time.Hour)
		r.wantTimeline("a=timeout@55m0s-59m55s")
	})
	announced("called off, it runs nothing", func(t *testing.T, r *rig) {
		r.notify(watcher.FromMaintenance, "")
		pass(time.Hour)
		r.wantTimeline("a=skipped")
		expect(t, "runs", r.ran(), "")
	})
}

func TestAMigrationIsOptInDrainsNothingAndGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "handlers: [{name: a, x}, {name: m, x, when: [migration, preemption]}]", map[string]work{"m": takes(10 * s)})
		defer r.close()
		r.notify(watcher.FromMaintenance, event.Migration)
		migration := r.state().Report.ID
		expect(t, "draining", r.state().Draining, false)
		pass(s)
		r.preempt()
		pass(time.Minute)
		expect(t, "the migration", timeline(r.Report(migration)), "a=skipped m=interrupted@0s-1s")
		r.wantTimeline("a=ok@0s-0s m=ok@0s-10s")
	})
}

func TestARealNoticeTakesOverFromARehearsalAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneHandler, map[string]work{"a": stuck})
		defer r.close()
		id, err := r.Rehearse(r.plan, event.Notice{Reason: event.Preemption})
		expect(t, "error", err, nil)
		pass(3 * s)
		r.preempt()
		expect(t, "the rehearsal", timeline(r.Report(id)), "a=interrupted@0s-3s")
		expect(t, "time left", time.Until(r.state().Deadline), 25*s)
		expect(t, "runs", r.ran(), "a a")
		_, err = r.Rehearse(r.plan, event.Notice{Reason: event.Preemption})
		expect(t, "a rehearsal in an event is refused", err != nil, true)
	})
}

func TestAnEventKeepsThePlanThatItBeganWith(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "handlers: [{name: a, x}, {name: b, x, after: a}]", map[string]work{"a": takes(s)})
		defer r.close()
		other := newRig(t, "handlers: [{name: c, x}]", nil)
		r.preempt()
		r.SetPlan(other.plan)
		pass(2 * s)
		r.wantTimeline("a=ok@0s-1s b=ok@1s-1s")
		r.spare()
		r.preempt()
		r.wantTimeline("c=ok@0s-0s")
	})
}

func TestAReloadBeforeMaintenanceIsDueTakesEffectOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneHandler, nil)
		defer r.close()
		r.notify(watcher.FromMaintenance, event.Maintenance)
		pass(10 * time.Minute)
		r.SetPlan(newRig(t, "handlers: [{name: new, x}]", nil).plan)
		pass(45 * time.Minute)
		r.wantTimeline("new=ok@55m0s-55m0s")
		expect(t, "runs of the old plan", r.ran(), "")
	})
}
