package watcher

import (
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/simulator"
	"spot-agent/watcher/gce"
)

var blindingFaults = []simulator.Fault{
	refused, blackhole, simulator.Reset, simulator.Silent, simulator.Empty, simulator.Garbage,
	simulator.CutOff, simulator.Oversized, "302", "403", "404", "429", "500", "503",
}

func TestFlipIsSeenAtOnceAndOnlyOnce(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		pass(time.Minute)
		flipped := time.Now()
		r.Preempt()
		pass(time.Minute)
		got := r.raised()
		if len(got) != 1 || got[0].Reason != event.Preemption || got[0].AtStart || !got[0].Seen.Equal(flipped) {
			t.Fatalf("notices = %+v", got)
		}
		r.Spare()
		pass(0)
		if n := r.last(); n.Source != FromPreempted || n.Reason != "" {
			t.Errorf("after FALSE: %+v", n)
		}
		if got := r.watcher.Instance(); got != (event.Instance{Name: "spot-sim", Zone: "us-central1-a", ID: "1234567890123456789", Project: "123456789"}) {
			t.Errorf("instance = %+v", got)
		}
	})
}

func TestAlreadyTrueAtStart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Preempt()
		r.start()
		if got := r.raised(); len(got) != 1 || !got[0].AtStart {
			t.Fatalf("notices = %+v", got)
		}
	})
}

func TestOnlyTheWordTrueFires(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		for _, value := range []string{"true", "TRU", "TRUEST", "NOT TRUE", `"TRUE"`, "TRUE\nFALSE", "1", ""} {
			r.Set(gce.Preempted, value)
			pass(time.Second)
			if len(r.raised()) > 0 || r.watcher.Health().Watching {
				t.Fatalf("%q: notices %+v, health %+v", value, r.raised(), r.watcher.Health())
			}
		}
	})
}

func TestOutage(t *testing.T) {
	for _, fault := range blindingFaults {
		for name, fromBoot := range map[string]bool{"later": false, "from boot": true} {
			t.Run(string(fault)+" "+name, func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					if fromBoot {
						r.setFault(fault)
					}
					r.start()
					r.setFault(fault)
					const length = 20*time.Second + 37*time.Millisecond
					pass(length)
					if got := r.raised(); len(got) > 0 {
						t.Fatalf("false notice: %+v", got)
					}
					if health := r.watcher.Health(); health.Watching || health.Cause == "" {
						t.Errorf("health = %+v", health)
					}
					if sent := max(r.totalRequests(), int(r.dials.Load())); sent > 20*21 {
						t.Errorf("%d requests in 21s", sent)
					}
					r.Preempt()
					r.setFault(simulator.Healthy)
					pass(250 * time.Millisecond)
					if got := r.raised(); len(got) != 1 {
						t.Fatalf("250ms after the server's return: %+v", got)
					}
					if blind, sees := r.logged("blind"), r.logged("sees again"); blind != 1 || sees != 1 {
						t.Errorf("logged blind %d times and healthTracker %d times", blind, sees)
					}
				})
			})
		}
	}
}

func TestAnOptionalWatcherNeitherWaitsForAnAbsentServerNorWarns(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setFault(refused)
		r.watcher.MakeOptional()
		go r.start()
		began := time.Now()
		if r.watcher.AwaitFirstLook(t.Context()); time.Since(began) > 0 {
			t.Errorf("waited for %s", time.Since(began))
		}
		pass(time.Minute)
		r.Preempt()
		r.setFault(simulator.Healthy)
		pass(time.Second)
		if len(r.raised()) != 1 || r.logged("blind") != 0 {
			t.Errorf("notices %+v, logged blind %d times", r.raised(), r.logged("blind"))
		}
	})
}

func TestSilentConnectionIsDropped(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		r.SetFault("", simulator.Silent)
		pass(0)
		r.SetFault("", simulator.Healthy)
		r.Preempt()
		pass(time.Second)
		if len(r.raised()) != 0 {
			t.Fatal("the connection was not silent")
		}
		pass(4 * time.Second) // the poll is now 6s old
		if len(r.raised()) != 1 {
			t.Fatal("still waiting on a dead connection")
		}
	})
}

func TestSlowServerIsStillHeard(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.latency.Store(int64(3 * time.Second))
		r.Preempt()
		r.start()
		pass(3 * time.Second)
		if len(r.raised()) != 1 {
			t.Fatal("no notice")
		}
	})
}

func TestServerThatDoesNotWaitIsNotFlooded(t *testing.T) {
	for _, fault := range []simulator.Fault{simulator.NoWait, simulator.NoETag} {
		t.Run(string(fault), func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.SetFault("", fault)
				r.start()
				pass(29*time.Second + 10*time.Millisecond)
				if sent := r.totalRequests(); sent > 20*30 {
					t.Errorf("%d requests in 30s", sent)
				}
				r.Preempt() // between two requests
				pass(100 * time.Millisecond)
				if len(r.raised()) != 1 || r.logged("blind") != 0 {
					t.Errorf("notices %+v, logged blind %d times", r.raised(), r.logged("blind"))
				}
			})
		})
	}
}

func TestFlappingServerDoesNotFloodTheLog(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		for range 100 {
			r.SetFault("", "503")
			pass(300 * time.Millisecond)
			r.SetFault("", simulator.Healthy)
			pass(300 * time.Millisecond)
		}
		if blind := r.logged("blind"); blind > 12 || blind != r.logged("sees again") || r.watcher.Health().Outages != 100 {
			t.Errorf("logged blind %d times; health %+v", blind, r.watcher.Health())
		}
	})
}

func TestOtherKeys(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		for _, step := range []struct {
			act  func()
			want event.Reason
		}{{r.Migrate, event.Migration}, {r.Terminate, event.Maintenance}, {r.Spare, ""}} {
			step.act()
			pass(3 * time.Second)
			if n := r.last(); n.Source != FromMaintenance || n.Reason != step.want {
				t.Errorf("got %+v, want %q", n, step.want)
			}
		}
		before, stopAt := len(r.raised()), time.Now().Add(10*time.Minute)
		r.Stop(10 * time.Minute)
		pass(absentPause)
		stops := r.raised()[before:]
		if len(stops) != 2 {
			t.Fatalf("notices = %+v", stops)
		}
		for _, n := range stops {
			if n.Reason != event.Shutdown || !n.Announced.Equal(stopAt) {
				t.Errorf("got %+v, want a shutdown at %v", n, stopAt)
			}
		}
	})
}

func TestUnknownValuesAreNoEventAndNoFlood(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		for _, value := range []string{"SOMETHING_NEW", "{", `{"stopState":"LATER"}`} {
			for _, key := range []string{gce.Maintenance, gce.ShutdownDetails, gce.ShutdownStatus, gce.NoticeAttribute} {
				r.Set(key, value)
			}
			pass(5 * time.Minute)
		}
		if len(r.raised()) != 0 || r.logged("keeps failing") != 4 || r.watcher.Warning() != nil {
			t.Errorf("notices %+v, %d complaints", r.raised(), r.logged("keeps failing"))
		}
	})
}

func TestOtherKeysAreWatchedLazily(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start()
		pass(10 * time.Minute)
		for key, want := range map[string]int{gce.Maintenance: 12, gce.NoticeAttribute: 21} {
			if got, _ := r.Requests(key); got != want {
				t.Errorf("%s: %d requests in 10 minutes, want %d", key, got, want)
			}
		}
	})
}

func TestNoticeAttributeTravelsWithThePreemption(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Set(gce.NoticeAttribute, "120")
		r.start()
		r.Preempt()
		pass(0)
		if w := r.last().Warning; w == nil || *w != 120*time.Second {
			t.Errorf("warning = %v", w)
		}
	})
}

func TestASickServerWithdrawsNoNoticeButAKeyThatIsGoneDoes(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Terminate()
		r.Set(gce.ShutdownStatus, "PENDING_STOP")
		r.start()
		before := r.last()
		for _, fault := range []simulator.Fault{"404", simulator.Empty} {
			for _, length := range []time.Duration{time.Millisecond, 3 * time.Second, 5 * time.Minute} {
				r.setFault(fault)
				pass(length)
				r.setFault(simulator.Healthy)
				if pass(2 * time.Minute); r.last() != before {
					t.Fatalf("%s for %s gave %+v", fault, length, r.last())
				}
			}
		}
		r.Delete(gce.ShutdownStatus)
		if pass(10 * time.Second); r.last().Source != FromShutdownStatus || r.last().Reason != "" {
			t.Errorf("got %+v, want a withdrawal", r.last())
		}
	})
}
