package handlers

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
)

func TestAnEventCutsAPeriodicCommandOnlyIfAWholeSaveStillFits(t *testing.T) {
	const s, hung = time.Second, time.Hour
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
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			run := &PeriodicRun{h: &checkpoint{action: action{Command: &command{}}}, turn: &Turn{}, cancel: cancel, usual: c.usual, done: make(chan struct{})}
			fate := "killed"
			go func() {
				defer close(run.done)
				if run.timeCommand(func() error { return pause(ctx, c.takes) }) == nil {
					fate, run.outcome.Result = "saved", event.OK
				}
			}()
			time.Sleep(c.noticeAt)
			noticed := time.Now()
			inTime, end := context.WithTimeout(t.Context(), 25*s)
			defer end()
			run.GiveWay()
			stoodIn, err := run.handOver(inTime, &Turn{Deadline: func() time.Time { return noticed.Add(25 * s) }})
			next, at := "asks again", time.Since(noticed).Round(s)
			if stoodIn && errors.Is(err, errUnconfirmed) {
				next = "stands in"
			} else if stoodIn {
				next = "times out"
			}
			<-run.done
			if got := fmt.Sprintf("%s, %s at %s", fate, next, at); got != c.want {
				t.Errorf("%s: %s, want %s", name, got, c.want)
			}
		})
	}
}
