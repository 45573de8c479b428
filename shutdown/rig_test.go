package shutdown_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/turns"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

// tester is what *testing.T and *rapid.T share.
type tester interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// work is what a handler does on the virtual clock.
type work func(ctx context.Context) error

func takes(d time.Duration) work {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func failsAfter(d time.Duration) work {
	return func(ctx context.Context) error { return errors.Join(takes(d)(ctx), errors.New("broken")) }
}

// stuck ignores its cut, as a system call on a dead mount does.
func stuck(context.Context) error {
	time.Sleep(stuckFor)
	return nil
}

const stuckFor = 24 * time.Hour

func panics(context.Context) error { panic("a bug") }

// rig is an engine inside a synctest bubble.
type rig struct {
	*shutdown.Engine
	t      tester
	cfg    *config.Config
	plan   *shutdown.Plan
	logged *test.Hook

	mu        sync.Mutex
	entries   []event.Entry
	turns     []*turns.Turn
	goingDown bool
}

// newRig reads a config in which "x" stands for an ask. Defer its close.
func newRig(t tester, yaml string, works map[string]work) *rig {
	t.Helper()
	return rigFor(t, parse(t, yaml), works)
}

func parse(t tester, yaml string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("test.yaml", []byte(strings.ReplaceAll(yaml, ", x", ", command: unused")))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return cfg
}

func rigFor(t tester, cfg *config.Config, works map[string]work) *rig {
	plan := cfg.Plan
	r := &rig{t: t, cfg: cfg, plan: plan}
	r.script(plan, works)
	log, logged := test.NewNullLogger()
	r.logged = logged
	r.Engine = shutdown.NewEngine(plan, shutdown.Options{
		Log: log, Instance: func() event.Instance { return event.Instance{} }, FlushJournal: func() {},
		Observe: func(entry event.Entry) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.entries = append(r.entries, entry)
		},
		ShutdownPending: func() bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.goingDown
		},
	})
	return r
}

// script replaces what each handler does, and keeps its place in the plan.
func (r *rig) script(plan *shutdown.Plan, works map[string]work) *shutdown.Plan {
	for _, spec := range plan.Specs() {
		spec.Traits.Delay, spec.Handler.Anticipate, spec.Handler.ObservePeriodic = 0, nil, nil
		spec.Handler.Run = func(ctx context.Context, turn *turns.Turn) error {
			r.mu.Lock()
			r.turns = append(r.turns, turn)
			r.mu.Unlock()
			turn.RanAction.Store(true)
			turn.Remember(turns.DisturbedMemo, turns.Yes)
			if works[spec.Name] == nil {
				return nil
			}
			return works[spec.Name](ctx)
		}
	}
	return plan
}

func (r *rig) turnsSoFar() []*turns.Turn {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.turns)
}

func (r *rig) close() {
	for !r.StopUnlessRunning() {
		time.Sleep(time.Minute)
	}
	time.Sleep(2 * stuckFor)
}

func (r *rig) notify(source event.Source, reason event.Reason) {
	a := watcher.Announcement{Source: source, Reason: reason}
	if reason == event.Maintenance {
		a.Announced = time.Now().Add(time.Hour)
	}
	r.announce(a)
	synctest.Wait()
}

// announce gives the engine the notice that the watcher would make of a.
func (r *rig) announce(a watcher.Announcement) { r.Notify(r.cfg.Schedule(a)) }

func (r *rig) preempt() { r.notify(watcher.FromPreempted, event.Preemption) }
func (r *rig) button()  { r.notify(event.FromLogind, event.Shutdown) }
func (r *rig) spare()   { r.notify(watcher.FromPreempted, "") }

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) state() shutdown.State {
	state, _ := r.State()
	return state
}

func (r *rig) journal() []event.Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.entries)
}

// ran lists the calls of Run, sorted.
func (r *rig) ran() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var names []string
	for _, turn := range r.turns {
		names = append(names, turn.Handler)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// timeline gives "a=ok@0s-2s b=skipped".
func timeline(report *event.Report) string {
	var parts []string
	for _, h := range report.Handlers {
		part := fmt.Sprintf("%s=%s", h.Name, h.Result)
		if h.Started && h.Result != "" {
			part += fmt.Sprintf("@%s-%s", h.StartMS.Duration(), h.EndMS.Duration())
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

func (r *rig) wantTimeline(want string) {
	r.t.Helper()
	expect(r.t, "timeline", timeline(r.state().Report), want)
}

func expect[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
