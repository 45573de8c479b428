package watcher

import (
	"strings"
	"testing"
	"time"

	"spot-agent/internal/simulator"
	"spot-agent/watcher/gce"
)

func TestKeyThatKeepsFailingIsListedUntilItRecovers(t *testing.T) {
	for _, key := range []string{gce.Maintenance, gce.ShutdownDetails, gce.ShutdownStatus, gce.NoticeAttribute, gce.Name, gce.ID} {
		for _, fault := range []simulator.Fault{"403", "503", simulator.Reset, simulator.Silent, simulator.CutOff} {
			t.Run(key+" "+string(fault), func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					began := time.Now()
					r.SetFault(key, fault)
					r.start()
					pass(time.Minute)
					health := r.watcher.Health()
					if !health.Watching || len(health.FailingKeys) != 1 {
						t.Fatalf("health = %+v", health)
					}
					if got := health.FailingKeys[0]; got.Key != key || got.Cause == "" || got.Since.Before(began) || got.Since.After(began.Add(10*time.Second)) {
						t.Errorf("failure = %+v", got)
					}
					pass(5 * time.Minute)
					r.SetFault(key, simulator.Healthy)
					pass(6 * time.Minute)
					if got := r.watcher.Health().FailingKeys; len(got) != 0 {
						t.Errorf("after it recovered: %+v", got)
					}
					if fails, works := r.logged("keeps failing"), r.logged("works again"); fails != 1 || works != 1 {
						t.Errorf("logged the failure %d times and the recovery %d times", fails, works)
					}
				})
			})
		}
	}
}

func TestUnknownValueIsListedUntilItChanges(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		r.Set(gce.Maintenance, "SOMETHING_NEW")
		pass(5 * time.Minute)
		if got := r.watcher.Health().FailingKeys; len(got) != 1 || !strings.Contains(got[0].Cause, `"SOMETHING_NEW"`) {
			t.Fatalf("failing keys = %+v", got)
		}
		r.Spare()
		pass(0)
		if got := r.watcher.Health().FailingKeys; len(got) != 0 || r.logged("works again") != 1 {
			t.Errorf("after a known value: %+v", got)
		}
	})
}

func TestNeitherAHiccupNorAnOutageIsAFailingKey(t *testing.T) {
	for _, fault := range []simulator.Fault{refused, blackhole, simulator.Empty, simulator.Garbage} {
		t.Run(string(fault), func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.start()
				r.SetFault(gce.Maintenance, "503")
				pass(10 * time.Second)
				r.SetFault(gce.Maintenance, simulator.Healthy)
				pass(time.Minute)
				r.setFault(fault)
				pass(2 * failureGrace)
				r.setFault(simulator.Healthy)
				pass(2 * time.Minute)
				if got := r.watcher.Health().FailingKeys; len(got) != 0 || r.logged("keeps failing") != 0 {
					t.Errorf("failing keys = %+v, logged %d", got, r.logged("keeps failing"))
				}
			})
		})
	}
}
