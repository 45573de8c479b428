package shutdown_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/internal/turns"
)

func TestAnEventCutsAPeriodicCommandOnlyIfAWholeSaveStillFits(t *testing.T) {
	const hung = time.Hour
	for name, c := range map[string]struct {
		usual, takes, noticeAt time.Duration
		want                   string
	}{
		"it ends, and another fits":  {5 * s, 5 * s, s, "saved, asks again at 4s"},
		"it ends, and no other fits": {20 * s, 20 * s, 5 * s, "saved, stands in at 15s"},
		"it has hung":                {5 * s, hung, time.Minute, "killed, asks again at 3s"},
		"the first ever has hung":    {0, hung, 5 * s, "killed, asks again at 3s"},
		"the first ever is slow":     {0, 70 * s, time.Minute, "saved, stands in at 10s"},
		"it outlasts the event":      {40 * s, 40 * s, s, "saved, times out at 25s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, "handlers: {name: job, type: checkpoint, x, every: 2h}", nil)
			defer r.close()
			fate := make(chan string, 1)
			r.plan.Specs()[0].Handler.Run = func(ctx context.Context, turn *turns.Turn) error {
				if turn.RanAction.Store(true); turn.Reason != event.Periodic {
					return nil
				}
				turn.Command(func(times *turns.CommandTimes) { times.Began, times.Usual = time.Now(), c.usual })
				err := takes(c.takes)(ctx)
				fate <- map[bool]string{true: "saved", false: "killed"}[err == nil]
				turn.Command(func(times *turns.CommandTimes) { times.Began, times.Took = time.Time{}, c.takes })
				return err
			}
			r.StartPeriodic()
			pass(2*time.Hour + c.noticeAt)
			r.preempt()
			pass(time.Minute)
			job := r.state().Report.Handler("job")
			next := map[event.Result]string{event.OK: "asks again", event.Unconfirmed: "stands in", event.Timeout: "times out"}[job.Result]
			expect(t, name, fmt.Sprintf("%s, %s at %s", <-fate, next, job.Took().Round(s)), c.want)
		})
	}
}
