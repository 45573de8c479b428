package shutdown_test

import (
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/watcher"
)

func TestALimitLeavesTheLastHandlerItsReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "handlers: [{name: a, x}, {name: b, x, after: a, reserve: 4}]", map[string]work{"a": stuck, "b": stuck})
		defer r.close()
		r.preempt()
		pass(2 * s)
		r.Notify(event.Notice{Source: event.FromTrigger, Reason: event.Shutdown, Limit: time.Now().Add(13 * s)})
		pass(30 * s)
		r.wantTimeline("a=timeout@0s-11s b=timeout@11s-15s")
		expect(t, "reason", r.state().Report.Reason, event.Preemption)
	})
}

func TestAShortWarningOfMaintenanceIsNotAllLeftToTheOS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "budget: 120\nos_reserve: 70\n"+oneHandler, map[string]work{"a": stuck})
		defer r.close()
		expect(t, "the plan's window", r.plan.WithLead(event.Maintenance, time.Minute).Timing.Window(event.Maintenance), 30*s)
		r.announce(watcher.Announcement{Source: watcher.FromMaintenance, Reason: event.Maintenance, Announced: time.Now().Add(time.Minute)})
		pass(time.Minute)
		r.wantTimeline("a=timeout@0s-30s")
	})
}
