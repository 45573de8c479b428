package template

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/internal/turns"
)

func TestANameThatArrivesEarlyInTheTurnIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var known atomic.Pointer[event.Instance]
		known.Store(&event.Instance{})
		time.AfterFunc(identityWait/2, func() { known.Store(&event.Instance{Name: "vm-1"}) })
		turn := &turns.Turn{Started: time.Now(), Deadline: time.Now, Instance: func() event.Instance { return *known.Load() }}
		if got, err := Text("${SPOT_INSTANCE}").Expand(turn, nil); got != "vm-1" || !slices.Contains(Environment(turn), "SPOT_INSTANCE=vm-1") {
			t.Errorf("got %q, %v", got, err)
		}
		if _, err := Text("${SPOT_ZONE}").Expand(turn, nil); err == nil || time.Since(turn.Started) != identityWait {
			t.Errorf("got %v after %s", err, time.Since(turn.Started))
		}
	})
}
