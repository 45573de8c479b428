package shutdown_test

import (
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/watcher"
)

func TestARepeatedNoticeWhoseTimeHasMovedEarlier(t *testing.T) {
	announce := func(r *rig, in time.Duration, atStart bool) {
		r.announce(watcher.Announcement{Source: watcher.FromMaintenance, Reason: event.Maintenance, Announced: time.Now().Add(in), AtStart: atStart})
		synctest.Wait()
	}
	for name, then := range map[string]func(r *rig, restart func() *rig) *rig{
		"brings due and deadline forward": func(r *rig, _ func() *rig) *rig { announce(r, 19*time.Minute, false); return r },
		"is not taken back by a later one": func(r *rig, _ func() *rig) *rig {
			announce(r, 19*time.Minute, false)
			announce(r, 50*time.Minute, false)
			return r
		},
		"outlasts a restart": func(r *rig, restart func() *rig) *rig {
			announce(r, 19*time.Minute, false)
			r = restart()
			announce(r, time.Hour, true)
			return r
		},
		"outlasts a cancelled shutdown and a restart": func(r *rig, restart func() *rig) *rig {
			r.button()
			announce(r, 19*time.Minute, false)
			pass(30 * s)
			r = restart()
			r.notify(event.FromLogind, "")
			return r
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				works := map[string]work{"a": stuck}
				first, second, noticed := newRig(t, oneHandler, works), newRig(t, oneHandler, works), time.Now()
				defer first.close()
				defer second.close()
				announce(first, time.Hour, false)
				pass(time.Minute)
				r := then(first, func() *rig { second.CarryOn(first.journal(), noticed); return second })
				pass(time.Hour)
				report := r.state().Report
				at := func(m event.Millis) time.Duration { return report.NoticedAt.Add(m.Duration()).Sub(noticed) }
				expect(t, "start", at(report.Handlers[0].StartMS), 15*time.Minute)
				expect(t, "cut", at(report.Handlers[0].EndMS), 20*time.Minute-5*s)
			})
		})
	}
}

func TestAGracefulStopThatMovesEarlierCutsTheHandlersEarlier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneHandler, map[string]work{"a": stuck})
		defer r.close()
		r.stopIn(10 * time.Minute)
		pass(time.Minute)
		r.stopIn(time.Minute)
		pass(time.Hour)
		r.wantTimeline("a=timeout@0s-1m55s")
	})
}
