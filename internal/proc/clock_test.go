package proc

import (
	"context"
	"math/rand/v2"
	"os"
	"testing"
	"time"
)

// fakeMachine has clocks that a test can move.
type fakeMachine struct {
	clockHistory
	boot, mounted time.Time
	uptime        time.Duration
	pidsWrapped   bool
}

func newFakeMachine() *fakeMachine {
	m := &fakeMachine{boot: time.Unix(1_800_000_000, 0), uptime: 10 * time.Second}
	m.mounted = m.boot.Add(3 * time.Second)
	m.read = func() (time.Time, time.Duration) { return m.now(), m.uptime }
	m.earlyBoot = func() (time.Time, bool) { return m.mounted, !m.pidsWrapped }
	return m
}

func (m *fakeMachine) now() time.Time { return m.boot.Add(m.uptime) }

func (m *fakeMachine) step(by time.Duration) {
	if m.boot = m.boot.Add(by); m.watched {
		m.watch(true)
	}
}

func TestATimeThatComesAgainIsKnown(t *testing.T) {
	m := newFakeMachine()
	m.watch(true)
	for _, c := range []struct {
		step, then time.Duration
		shown      bool
	}{{0, 0, false}, {time.Hour, 0, false}, {-time.Minute, 59 * time.Second, true}, {0, 2 * time.Second, false}} {
		m.step(c.step)
		if m.uptime += c.then; m.hasShown(m.now()) != c.shown {
			t.Errorf("%+v: got %v", c, !c.shown)
		}
	}
}

func TestStepsOfTheClockNeitherHideAJobNorPassAStranger(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 500 {
		m, forwardOnly := newFakeMachine(), round%2 == 0
		m.watch(true)
		type job struct {
			started time.Duration
			written time.Time
		}
		var jobs []job
		for range 8 {
			m.uptime += 2*clockSlack + time.Duration(random.Int64N(int64(time.Hour)))
			jobs = append(jobs, job{m.uptime, m.now()})
			m.uptime += time.Millisecond
			if by := time.Duration(1<<random.IntN(16)) * time.Second; forwardOnly || random.IntN(2) == 0 {
				m.step(by)
			} else {
				m.step(-by)
			}
		}
		for i, j := range jobs {
			if forwardOnly && !m.startedBy(j.started, j.written) {
				t.Fatalf("round %d: the pidfile of job %d counts as stale", round, i)
			}
			if i > 0 && m.startedBy(j.started, jobs[i-1].written) {
				t.Fatalf("round %d: job %d passes for the one before", round, i)
			}
		}
	}
}

func TestAStepBeforeTheAgentStarted(t *testing.T) {
	const started = 5 * time.Minute
	for name, c := range map[string]struct {
		step, writtenAt   time.Duration
		pidsWrapped, good bool
	}{
		"a good pidfile":            {time.Hour, started, false, true},
		"a PID may be used twice":   {time.Hour, started, true, false},
		"one from an earlier boot":  {time.Hour, -time.Second, false, false},
		"one from long before":      {time.Hour, time.Minute, false, false},
		"dated in the skipped time": {time.Hour, 30 * time.Minute, false, false},
		"there was no step":         {0, started - 5*time.Second, false, false},
	} {
		m := newFakeMachine()
		written := m.boot.Add(c.writtenAt)
		m.uptime, m.pidsWrapped = 10*time.Minute, c.pidsWrapped
		if m.step(c.step); m.startedBy(started, written) != c.good {
			t.Errorf("%s: want %v", name, c.good)
		}
	}
}

func TestTheWatcherRunsUntilItsContextEnds(t *testing.T) {
	watched := func() bool {
		wallClock.mu.Lock()
		defer wallClock.mu.Unlock()
		return wallClock.watched
	}
	ctx, cancel := context.WithCancel(t.Context())
	go WatchClock(ctx)
	eventually(t, "the watch", watched)
	cancel()
	eventually(t, "its end", func() bool { return !watched() })
}

func TestAPidfileThatItsProcessHoldsOpenIsGoodWhateverItsDate(t *testing.T) {
	dir := t.TempDir()
	start(t, dir, "exec 3>f; echo $$ >&3; exec sleep 1000")
	pid := awaitPIDs(t, dir+"/f", 1)[0]
	must(t, os.Chtimes(dir+"/f", time.Time{}, time.Unix(1, 0)))
	if found, err := FromPidfile(dir + "/f"); found.PID != pid {
		t.Errorf("got %v, %v", found, err)
	}
}
