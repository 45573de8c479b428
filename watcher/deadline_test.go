package watcher

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/simulator"
	"spot-agent/shutdown"
	"spot-agent/watcher/gce"
)

const gpuMachine = "g2-standard-4"

// startWithEngine has the watcher's notices go to an engine with the default timing.
func (r *rig) startWithEngine(t *testing.T) *shutdown.Engine {
	log := logrus.New()
	log.SetOutput(io.Discard)
	timing := Timing{Budget: 30 * time.Second, OSReserve: 5 * time.Second, MaintenanceLead: 5 * time.Minute}
	engine := shutdown.NewEngine(&shutdown.Plan{Timing: shutdown.Timing{Budget: timing.Budget, OSReserve: timing.OSReserve, Leads: timing.Leads()}}, shutdown.Options{
		Log: log, Instance: r.watcher.Instance, Observe: func(event.Entry) {}, FlushJournal: func() {},
	})
	t.Cleanup(func() { engine.StopUnlessRunning() })
	go r.watcher.Run(t.Context(), func() Timing { return timing }, engine.Notify)
	pass(0)
	return engine
}

// wantTimes checks, to the second and from origin, when handlers start and must end.
func wantTimes(t *testing.T, engine *shutdown.Engine, origin time.Time, want string) {
	t.Helper()
	state, _ := engine.State()
	if state.Report == nil {
		t.Fatal("no event")
	}
	due := state.Report.NoticedAt.Add(time.Duration(float64(state.Report.DueMS) * float64(time.Millisecond)))
	if got := fmt.Sprintf("%s to %s", due.Sub(origin).Round(time.Second), state.Deadline.Sub(origin).Round(time.Second)); got != want {
		t.Errorf("handlers run from %s, want %s", got, want)
	}
}

func TestMaintenanceTimes(t *testing.T) {
	const week = 7 * 24 * time.Hour
	window := func(wait time.Duration) func(*rig) { return func(r *rig) { r.ScheduleMaintenance(wait) } }
	upcoming := func(value string) func(*rig) { return func(r *rig) { r.Set(gce.UpcomingMaintenance, value) } }
	for name, c := range map[string]struct {
		machine string
		prepare func(*rig)
		// The times of an agent that sees the key change, and of one that first starts then.
		watching, starting string
	}{
		"Confidential C2D":          {"c2d-standard-4", nil, "0s to 55s", "0s to 55s"},
		"GPU":                       {gpuMachine, nil, "55m0s to 59m55s", "0s to 4m55s"},
		"a week's warning":          {"c3-standard-4", window(week), "167h55m0s to 167h59m55s", "167h55m0s to 167h59m55s"},
		"a window inside the lead":  {"c3-standard-4", window(2 * time.Minute), "0s to 1m55s", "0s to 1m55s"},
		"a window that is open":     {"c3-standard-4", window(-time.Minute), "0s to 55s", "0s to 55s"},
		"GPU, window within 1h":     {gpuMachine, window(20 * time.Minute), "15m0s to 19m55s", "15m0s to 19m55s"},
		"GPU, window of next week":  {gpuMachine, window(week), "55m0s to 59m55s", "0s to 4m55s"},
		"GPU, window open for 20m":  {gpuMachine, window(-20 * time.Minute), "55m0s to 59m55s", "35m0s to 39m55s"},
		"GPU, window about to shut": {gpuMachine, window(-230 * time.Minute), "5m0s to 9m55s", "0s to 4m55s"},
		"camelCase": {"c3-standard-4", upcoming(`{"maintenanceStatus":"PENDING","canReschedule":true,"windowStartTime":"2000-01-01T00:10:00+00:00"}`),
			"5m0s to 9m55s", "5m0s to 9m55s"},
		"an unreadable window": {"c3-standard-4", upcoming(`{"maintenance_status":"PENDING","window_start_time":"soon"}`), "0s to 55s", "0s to 55s"},
		"no such key":          {"c3-standard-4", func(r *rig) { r.Delete(gce.UpcomingMaintenance) }, "0s to 55s", "0s to 55s"},
		"a window behind 503s": {"c3-standard-4", func(r *rig) {
			r.ScheduleMaintenance(time.Hour)
			r.SetFault(gce.UpcomingMaintenance, "503")
			time.AfterFunc(time.Second, func() { r.SetFault(gce.UpcomingMaintenance, simulator.Healthy) })
		}, "55m0s to 59m55s", "55m0s to 59m55s"},
		"a window that never answers": {"c3-standard-4", func(r *rig) { r.SetFault(gce.UpcomingMaintenance, simulator.Silent) }, "0s to 55s", "0s to 55s"},
	} {
		for atStart, want := range map[bool]string{false: c.watching, true: c.starting} {
			t.Run(fmt.Sprint(name, ", at start ", atStart), func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					origin := time.Now()
					if r.Set(gce.MachineType, "projects/1/machineTypes/"+c.machine); c.prepare != nil {
						c.prepare(r)
					}
					if atStart {
						r.Terminate()
					}
					engine := r.startWithEngine(t)
					r.Terminate()
					pass(3 * time.Second)
					wantTimes(t, engine, origin, want)
				})
			})
		}
	}
}

func TestWarningCountsFromBeforeAnOutage(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		origin := time.Now()
		r.Set(gce.MachineType, "projects/1/machineTypes/"+gpuMachine)
		engine := r.startWithEngine(t)
		r.SetFault(gce.Maintenance, "503")
		r.Terminate()
		pass(20 * time.Minute)
		r.SetFault(gce.Maintenance, simulator.Healthy)
		pass(maintenanceBackoff)
		wantTimes(t, engine, origin, "55m0s to 59m55s")
	})
}

func TestAnnouncedTimeThatMovesEarlierMovesTheDeadline(t *testing.T) {
	type step struct {
		act  func(*rig)
		want string
	}
	// A minute passes after each step.
	for name, steps := range map[string][]step{
		"graceful stop": {
			{func(r *rig) { r.Stop(time.Hour) }, "0s to 59m55s"},
			{func(r *rig) { r.Stop(10 * time.Minute) }, "0s to 10m55s"},
			{func(r *rig) { r.Stop(time.Hour) }, "0s to 10m55s"},
		},
		"maintenance": {
			{func(r *rig) { r.ScheduleMaintenance(24 * time.Hour); r.Terminate() }, "23h55m0s to 23h59m55s"},
			{func(r *rig) { r.ScheduleMaintenance(time.Hour) }, "56m0s to 1h0m55s"},
			{func(r *rig) { r.ScheduleMaintenance(2 * time.Hour) }, "56m0s to 1h0m55s"},
			{func(r *rig) { r.ScheduleMaintenance(0) }, "3m0s to 3m55s"},
		},
		"the notice attribute": {
			{func(r *rig) { r.Preempt() }, "0s to 2m25s"},
			{func(r *rig) { r.Set(gce.NoticeAttribute, "60s") }, "0s to 1m25s"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				origin := time.Now()
				r.Set(gce.NoticeAttribute, "120s")
				engine := r.startWithEngine(t)
				for _, step := range steps {
					step.act(r)
					pass(time.Minute)
					wantTimes(t, engine, origin, step.want)
				}
			})
		})
	}
}

func TestWindowThatVanishesStartsTheHandlersUnlessItsNoticeFollows(t *testing.T) {
	for value, want := range map[string]shutdown.Phase{"NONE": shutdown.Armed, "TERMINATE_ON_HOST_MAINTENANCE": shutdown.Ended} {
		withRig(t, func(t *testing.T, r *rig) {
			r.ScheduleMaintenance(time.Hour)
			r.Terminate()
			engine := r.startWithEngine(t)
			pass(time.Minute)
			r.Set(gce.UpcomingMaintenance, "{}")
			pass(3 * time.Second)
			if state, _ := engine.State(); state.Phase != shutdown.Pending {
				t.Errorf("just after the window went: %s", state.Phase)
			}
			r.Set(gce.Maintenance, value)
			pass(3 * time.Second)
			if state, _ := engine.State(); state.Phase != want {
				t.Errorf("with %s: %s, want %s", value, state.Phase, want)
			}
		})
	}
}

func TestWindowIsReadOnlyDuringAWarning(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.ScheduleMaintenance(24 * time.Hour)
		r.start()
		pass(5 * time.Minute)
		if idle, _ := r.Requests(gce.UpcomingMaintenance); idle != 0 || len(r.raised()) != 0 {
			t.Fatalf("idle: %d requests, and notices %+v", idle, r.raised())
		}
		r.Terminate()
		r.SetFault(gce.UpcomingMaintenance, "403")
		if pass(time.Minute); len(r.watcher.Health().FailingKeys) != 1 {
			t.Errorf("health = %+v", r.watcher.Health())
		}
		r.Set(gce.Maintenance, "NONE")
		pass(time.Second)
		before, _ := r.Requests(gce.UpcomingMaintenance)
		pass(5 * time.Minute)
		if after, _ := r.Requests(gce.UpcomingMaintenance); after != before || r.last().Reason != "" || len(r.watcher.Health().FailingKeys) != 0 {
			t.Errorf("after the withdrawal: %d requests, notice %+v, health %+v", after-before, r.last(), r.watcher.Health())
		}
	})
}

func TestRehearsalHasTheTimeThatThisVMWould(t *testing.T) {
	for machine, want := range map[string]time.Duration{"c2d-standard-4": time.Minute, gpuMachine: time.Hour} {
		withRig(t, func(t *testing.T, r *rig) {
			r.Set(gce.MachineType, "projects/1/machineTypes/"+machine)
			r.start()
			if notice := r.watcher.Rehearsal(event.Maintenance); time.Until(notice.Announced) != want || notice.Warning != nil {
				t.Errorf("%s: %+v", machine, notice)
			}
		})
	}
}
