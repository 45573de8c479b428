// Package handlertest runs one handler in a test, with the agent's own config reader and
// engine. It talks to no server and no systemd, and works inside testing/synctest.
package handlertest

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/config"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
	"spot-agent/shutdown"
)

// Handler is a handler that has passed `check`, on a VM with default settings.
type Handler struct {
	// Dir is a temporary folder, at which relative paths in the keys start.
	Dir string

	t      testing.TB
	spec   *plugin.Spec
	host   plugin.Host
	engine *shutdown.Engine
}

// New reads keys into runner, and fails the test on any mistake in them. keys is YAML,
// as under one entry of `handlers`, with no `name` and no `type`.
func New(t testing.TB, runner handlers.Runner, keys string) *Handler {
	t.Helper()
	dir := t.TempDir()
	plan, err := load(dir, runner, keys)
	if err != nil {
		t.Fatal(err)
	}
	log, logged := test.NewNullLogger()
	h := &Handler{Dir: dir, t: t, spec: plan.Specs()[0], host: plugin.Host{
		Log: log, StateDir: filepath.Join(dir, "state"), Allowance: plan.Schedule(event.Preemption)[0].Most,
		Instance: func() event.Instance { return event.Instance{Name: "test-vm", Zone: "test-zone"} },
	}}
	h.engine = shutdown.NewEngine(plan, shutdown.Options{
		Log: log, Instance: h.host.Instance, StateDir: h.host.StateDir, Observe: func(event.Entry) {}, FlushJournal: func() {},
	})
	t.Cleanup(func() {
		h.engine.StopUnlessRunning()
		// The agent only logs a panic outside Run and Resume, or on the timer.
		for _, entry := range logged.AllEntries() {
			if text := fmt.Sprint(entry.Data["error"]); strings.HasPrefix(text, "panic") {
				t.Error(text)
			}
		}
	})
	return h
}

// Check returns the mistakes that `check` would report in keys, or nil.
func Check(t testing.TB, runner handlers.Runner, keys string) error {
	_, err := load(t.TempDir(), runner, keys)
	return err
}

// registering keeps parallel tests apart while their types have the same name.
var registering sync.Mutex

func load(dir string, runner handlers.Runner, keys string) (*shutdown.Plan, error) {
	const name = "test"
	registering.Lock()
	defer registering.Unlock()
	handlers.Register(name, func() handlers.Runner { return runner })
	defer plugin.Unregister(name)

	d := &strictyaml.Decoder{Dir: dir}
	entry := d.Parse("keys", []byte("{name: "+name+", type: "+name+"}"))
	if given := d.Parse("keys", []byte(keys)); given != nil {
		for _, pair := range d.Pairs(given, true) {
			entry.Content = append(entry.Content, pair.Key, pair.Value)
		}
	}
	spec := (&plugin.Loader{StateDir: filepath.Join(dir, "state")}).Decode(d, entry)
	plan := shutdown.NewPlan(d, config.Defaults().PlanTiming(), []*plugin.Spec{spec})
	if d.Errors() > 0 || spec.Fault != nil {
		return nil, d.Problems()
	}
	return plan, nil
}

// Run preempts the VM, and returns the handler's result. It has 25 s, or its `timeout`.
func (h *Handler) Run() event.Outcome { return h.RunFor(event.Preemption) }

// RunFor is Run for another reason.
func (h *Handler) RunFor(reason event.Reason) event.Outcome {
	h.t.Helper()
	if state, _ := h.engine.State(); state.Phase != shutdown.Armed {
		h.t.Fatal("call Resume between two runs")
	} else if !slices.Contains(h.spec.When, reason) {
		h.t.Fatalf("the handler's `when` leaves out %s; Serve runs its timer", reason)
	}
	lead := config.Defaults().Leads()[reason]
	return h.notify(event.Notice{Reason: reason, Cut: time.Now().Add(lead)}, shutdown.Ended).Outcome
}

// Resume spares the VM, and returns how the handler's resume went: nil if none was owed.
func (h *Handler) Resume() *event.Resumed { return h.notify(event.Notice{}, shutdown.Armed).Resume }

func (h *Handler) notify(notice event.Notice, until shutdown.Phase) (result event.Handler) {
	notice.Source = "test"
	h.engine.Notify(notice)
	h.engine.Await(context.Background(), func(state shutdown.State) bool {
		if state.Report != nil {
			result = state.Report.Handlers[0]
		}
		return state.Phase == until
	})
	return result
}

// Describe returns the handler's line in `check`.
func (h *Handler) Describe() string { return h.spec.Description }

// Diagnose returns the handler's findings in `doctor`.
func (h *Handler) Diagnose() []finding.Finding { return h.spec.Diagnose(h.t.Context(), h.host) }

// Serve does the handler's work between events, its timer too, until ctx ends.
func (h *Handler) Serve(ctx context.Context) {
	h.engine.StartPeriodic()
	host := h.host
	host.RunUnasked = func(ctx context.Context) event.Outcome { return h.engine.RunUnasked(ctx, h.spec) }
	h.spec.Serve(ctx, host)
	<-ctx.Done()
	h.engine.PausePeriodic()
	h.engine.Await(context.Background(), func(state shutdown.State) bool { return !state.Periodic })
}
