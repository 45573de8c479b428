package shutdown_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

// withResumes turns ", undo" into a resume that adds its handler's name to a file,
// and fails for the handler "bad". The virtual clock stands still while it runs.
func withResumes(t *testing.T, config string) (_ string, resumed func() string) {
	path := filepath.Join(t.TempDir(), "resumed")
	command := `, resume: 'echo $SPOT_HANDLER >>` + path + `; test $SPOT_HANDLER != bad'`
	return strings.ReplaceAll(config, ", undo", command), func() string {
		data, _ := os.ReadFile(path)
		return strings.Join(strings.Fields(string(data)), " ")
	}
}

const chain = "handlers: [{name: c, x, after: b, undo}, {name: b, x, after: a, undo}, {name: a, x, undo}, {name: never, x, when: migration, undo}]"

var chainWorks = map[string]work{"a": takes(s), "b": failsAfter(s), "c": takes(s)}

func TestResumesRunOnceInReverseForWhatHadStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, resumed := withResumes(t, chain)
		r := newRig(t, config, chainWorks)
		defer r.close()
		r.preempt()
		pass(time.Hour)
		expect(t, "resumed while the notice stands", resumed(), "")
		r.spare()
		pass(time.Hour)
		expect(t, "resumed", resumed(), "c b a")
		expect(t, "settled", r.state().Report.Settled, true)
	})
}

func TestAFailingResumeIsRetriedWithABoundWhileTheVMStaysDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, resumed := withResumes(t, "handlers: [{name: a, x, undo}, {name: bad, x, after: a, undo}]")
		r := newRig(t, config, nil)
		defer r.close()
		r.preempt()
		r.spare()
		expect(t, "phase", r.state().Phase, shutdown.Resuming)
		expect(t, "draining", r.state().Draining, true)
		pass(time.Hour)
		expect(t, "resumed", resumed(), "bad bad bad a")
		expect(t, "result", r.state().Report.Handler("bad").Resume.Result, event.Failed)
		expect(t, "draining", r.state().Draining, false)
	})
}

func TestANewNoticeStopsTheResumesWhichStayOwed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, resumed := withResumes(t, "handlers: [{name: a, x, undo}, {name: bad, x, after: a, undo}]")
		r := newRig(t, config, nil)
		defer r.close()
		r.preempt()
		r.spare()
		r.preempt()
		pass(time.Hour)
		expect(t, "resumed during the second event", resumed(), "bad")
		r.spare()
		pass(time.Hour)
		expect(t, "resumed", resumed(), "bad bad bad bad a")
	})
}

func TestTheNextBootResumesWhatHadStartedBeforeTheCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, resumed := withResumes(t, chain)
		before := newRig(t, config, chainWorks)
		defer before.close()
		before.preempt()
		pass(1500 * time.Millisecond)
		record := before.journal()

		for boot := range 2 {
			report := event.Replay(record)
			report.Interrupt()
			r := newRig(t, strings.Replace(config, "name: a", "name: A", 1), nil)
			r.Inherit(report)
			pass(time.Hour)
			if record = append(record, r.journal()...); resumed() != "b A" || r.ran() != "" {
				t.Errorf("boot %d: resumed %q and ran %q", boot, resumed(), r.ran())
			}
		}
		expect(t, "closure", event.Replay(record).Closed, event.Rebooted)
	})
}

func TestARestartedAgentCarriesOnUnderTheOriginalDeadline(t *testing.T) {
	const config = "handlers: [{name: a, x}, {name: b, x, after: a}, {name: c, x, after: b, reserve: 4}]"
	for name, c := range map[string]struct {
		killedAt, down time.Duration
		ran, want      string
	}{
		"in the middle":     {3 * s, 2 * s, "b c", "a=ok@0s-1s b=timeout@1s-21s c=ok@21s-21s"},
		"past a cut":        {3 * s, 19 * s, "c", "a=ok@0s-1s b=timeout@1s-22s c=ok@22s-22s"},
		"past the deadline": {3 * s, 30 * s, "", "a=ok@0s-1s b=timeout@1s-33s c=timeout"},
		"after the event":   {22 * s, s, "", "a=ok@0s-1s b=timeout@1s-21s c=ok@21s-21s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				works := map[string]work{"a": takes(s), "b": stuck}
				first, second, noticed := newRig(t, config, works), newRig(t, config, works), time.Now()
				defer first.close()
				defer second.close()
				first.preempt()
				pass(c.killedAt)
				journal := first.journal()
				pass(c.down)
				second.CarryOn(journal, noticed)
				second.Notify(event.Notice{Source: watcher.FromPreempted, Reason: event.Preemption, AtStart: true})
				pass(time.Hour)
				second.wantTimeline(c.want)
				expect(t, "runs", second.ran(), c.ran)
			})
		})
	}
}

// Release 0.1.0 noted no times beside a signal.
func TestAnUpgradeInAnEventKeepsTheMaintenanceThatIsStillToCome(t *testing.T) {
	for _, released := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			config, resumed := withResumes(t, "handlers: [{name: a, x, undo}]")
			first, second, noticed := newRig(t, config, nil), newRig(t, config, nil), time.Now()
			defer first.close()
			defer second.close()
			maintenance := watcher.Announcement{Source: watcher.FromMaintenance, Reason: event.Maintenance, Announced: noticed.Add(20 * time.Minute)}
			first.preempt()
			first.announce(maintenance)
			journal := first.journal()
			for i := 0; released && i < len(journal); i++ {
				journal[i].Times = nil
			}
			second.CarryOn(journal, noticed)
			second.announce(maintenance)
			second.spare()
			pass(14 * time.Minute)
			expect(t, "resumed, and run since", resumed()+"/"+second.ran(), "a/")
			pass(2 * time.Minute)
			expect(t, "run for the maintenance", second.ran(), "a")
		})
	}
}
