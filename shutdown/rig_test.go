package shutdown_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/config"
	"spot-agent/shutdown"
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

// scripted replaces a handler's Run, and keeps the rest of it.
type scripted struct {
	handlers.Handler
	rig  *rig
	work work
}

func (s scripted) Run(ctx context.Context, turn *handlers.Turn) error {
	s.rig.mu.Lock()
	s.rig.turns = append(s.rig.turns, turn)
	s.rig.mu.Unlock()
	if s.work == nil {
		return nil
	}
	return s.work(ctx)
}

// rig is an engine inside a synctest bubble.
type rig struct {
	*shutdown.Engine
	t    tester
	plan *shutdown.Plan

	mu        sync.Mutex
	entries   []event.Entry
	turns     []*handlers.Turn
	goingDown bool
}

// newRig reads a config in which "x" stands for an ask. Defer its close.
func newRig(t tester, yaml string, works map[string]work) *rig {
	t.Helper()
	cfg, err := config.Parse("test.yaml", []byte(strings.ReplaceAll(yaml, ", x", ", command: unused")))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return rigFor(t, cfg.Plan, works)
}

func rigFor(t tester, plan *shutdown.Plan, works map[string]work) *rig {
	r := &rig{t: t, plan: plan}
	for _, spec := range plan.Specs() {
		spec.Handler = scripted{spec.Handler, r, works[spec.Name]}
	}
	log := logrus.New()
	log.SetOutput(io.Discard)
	r.Engine = shutdown.NewEngine(plan, shutdown.Options{
		Log: log, Instance: func() event.Instance { return event.Instance{} }, Settle: func() {},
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

func (r *rig) close() {
	for !r.StopUnlessRunning() {
		time.Sleep(time.Minute)
	}
	time.Sleep(2 * stuckFor)
}

func (r *rig) notify(source event.Source, reason event.Reason) {
	r.Notify(event.Notice{Source: source, Reason: reason})
	synctest.Wait()
}

func (r *rig) preempt() { r.notify(event.FromPreempted, event.Preemption) }
func (r *rig) button()  { r.notify(event.FromLogind, event.Shutdown) }
func (r *rig) spare()   { r.notify(event.FromPreempted, "") }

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
