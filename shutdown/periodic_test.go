package shutdown_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
)

func TestTheBeatOfPeriodicRuns(t *testing.T) {
	const m = time.Minute
	for name, c := range map[string]struct {
		work    work
		keys    string
		reloads []time.Duration
		then    time.Duration
		want    string
	}{
		"quick runs keep the beat":       {work: takes(m), then: 35 * m, want: "[10m0s 20m0s 30m0s]"},
		"a beat during a run is dropped": {work: takes(14 * m), keys: ", timeout: 20m", then: 55 * m, want: "[10m0s 30m0s 50m0s]"},
		"reloads do not put a run off":   {work: takes(m), reloads: []time.Duration{7 * m, 7 * m, 9 * m}, then: 8 * m, want: "[10m0s 20m0s 30m0s]"},
		"a reload lets a run end":        {work: takes(3 * m), reloads: []time.Duration{11 * m}, then: 12 * m, want: "[10m0s 20m0s]"},
		"a run that hangs is cut":        {work: takes(time.Hour), keys: ", timeout: 2m", then: 25 * m, want: "[10m0s 20m0s]"},
		"none starts beside a stuck one": {work: stuck, keys: ", timeout: 2m", then: 45 * m, want: "[10m0s]"},
		"a panic stops no timer":         {work: panics, then: 25 * m, want: "[10m0s 20m0s]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			text, works := "handlers: {name: job, type: checkpoint, x, every: 10m"+c.keys+"}", map[string]work{"job": c.work}
			started, r := time.Now(), newRig(t, text, works)
			defer r.close()
			r.StartPeriodic()
			for _, after := range c.reloads {
				pass(after)
				r.SetPlan(r.script(parse(t, text).Plan, works))
			}
			pass(c.then)
			var offsets []time.Duration
			for _, turn := range r.turnsSoFar() {
				offsets = append(offsets, turn.Started.Sub(started))
			}
			expect(t, name, fmt.Sprint(offsets), c.want)
		})
	}
}

func TestATimerThatAStuckRunHoldsUpSaysSoAtEachBeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "handlers: {name: job, type: checkpoint, x, every: 10m, timeout: 1m}", map[string]work{"job": stuck})
		defer r.close()
		r.StartPeriodic()
		pass(45 * time.Minute)
		said := slices.DeleteFunc(r.logged.AllEntries(), func(e *logrus.Entry) bool { return !strings.Contains(e.Message, "has not returned") })
		expect(t, "lines", len(said), 3)
	})
}

func TestARunThatGaveWayIsMadeUpForOnceTheVMIsSpared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "handlers: {name: job, type: checkpoint, x, every: 10m}", map[string]work{"job": inTurn(takes(time.Minute), takes(s))})
		defer r.close()
		pass(time.Hour)
		expect(t, "before the timers start", r.ran(), "")
		r.StartPeriodic()
		pass(s)
		r.preempt()
		pass(time.Hour)
		expect(t, "in the event", r.ran(), "job job")
		r.spare()
		expect(t, "after it", r.ran(), "job job job")
	})
}
