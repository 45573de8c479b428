package shutdown_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/plugin"
	"spot-agent/shutdown"
)

// spy has every optional method, and tells onCall of each call.
type spy struct {
	onCall func(method string)
}

func (p *spy) Check(*handlers.Config)                           { p.onCall("Check") }
func (p *spy) Describe() string                                 { p.onCall("Describe"); return "spy" }
func (p *spy) Anticipate()                                      { p.onCall("Anticipate") }
func (p *spy) Serve(context.Context, handlers.Host)             { p.onCall("Serve") }
func (p *spy) ObservePeriodic(handlers.Host, event.PeriodicRun) { p.onCall("ObservePeriodic") }
func (p *spy) Run(context.Context, *handlers.Turn) error        { p.onCall("Run"); return nil }
func (p *spy) Resume(context.Context, *handlers.Turn) error     { p.onCall("Resume"); return nil }

func (p *spy) Traits() handlers.Traits {
	p.onCall("Traits")
	return handlers.Traits{Every: time.Hour}
}

func (p *spy) Diagnose(context.Context, handlers.Host) []finding.Finding {
	p.onCall("Diagnose")
	return nil
}

// Each method panics in turn. The others ask the engine for its state, which would
// never answer one that ran under its lock.
func TestAPanicInAnyMethodOfATypeStopsNothingElse(t *testing.T) {
	const all = "Anticipate Check Describe Diagnose ObservePeriodic Resume Run Serve Traits"
	for method, want := range map[string]struct{ spy, resume, doctor, called string }{
		"none":            {"ok", "ok", "", all},
		"Check":           {"failed", "", "panic in Check: a bug", "Check"},
		"Traits":          {"failed", "", "panic in Traits: a bug", "Check Traits"},
		"Describe":        {"ok", "ok", "panic in Describe: a bug", all},
		"Diagnose":        {"ok", "ok", "panic in Diagnose: a bug", all},
		"Anticipate":      {"ok", "ok", "", all},
		"Serve":           {"ok", "ok", "", all},
		"ObservePeriodic": {"ok", "ok", "", all},
		"Run":             {"failed", "ok", "", all},
		"Resume":          {"ok", "failed", "", all},
	} {
		t.Run(method, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var engine *shutdown.Engine
				var mu sync.Mutex
				called := map[string]bool{}
				handlers.Register("spy", func() handlers.Runner {
					return &spy{func(name string) {
						if engine != nil {
							engine.State()
						}
						mu.Lock()
						defer mu.Unlock()
						if called[name] = true; name == method {
							panic("a bug")
						}
					}}
				})
				defer plugin.Unregister("spy")
				cfg := parse(t, "handlers: [{name: a, type: drain, delay: 1s}, {name: spy, type: spy, after: a}, {name: b, type: drain, delay: 1s, after: spy}]")
				log, logged := test.NewNullLogger()
				host := plugin.Host{Log: log, Instance: func() event.Instance { return event.Instance{} }}
				engine = shutdown.NewEngine(cfg.Plan, shutdown.Options{Log: log, Instance: host.Instance, Observe: func(event.Entry) {}, FlushJournal: func() {}})
				defer engine.StopUnlessRunning()
				spec := cfg.Plan.Specs()[1]
				spec.Serve(t.Context(), host)
				engine.StartPeriodic()
				pass(90 * time.Minute)
				engine.Notify(event.Notice{Source: event.FromLogind, Reason: event.Shutdown})
				pass(time.Minute)
				engine.Notify(event.Notice{Source: event.FromLogind})
				pass(time.Minute)

				state, _ := engine.State()
				expect(t, "results", state.Report.Summary(), "a=ok spy="+want.spy+" b=ok")
				expect(t, "resume", string(cmp.Or(state.Report.Handler("spy").Resume, &event.Resumed{}).Result), want.resume)
				doctor := ""
				for _, f := range spec.Diagnose(t.Context(), host) {
					doctor, _, _ = strings.Cut(f.Message, " (plugin_test.go:")
				}
				expect(t, "doctor", doctor, want.doctor)
				expect(t, "called", strings.Join(slices.Sorted(maps.Keys(called)), " "), want.called)
				inLog := slices.ContainsFunc(logged.AllEntries(), func(e *logrus.Entry) bool {
					return strings.HasPrefix(fmt.Sprint(e.Data["error"]), "panic in "+method+": a bug")
				})
				expect(t, "logged", inLog, slices.Contains([]string{"Anticipate", "Serve", "ObservePeriodic"}, method))
			})
		})
	}
}

func TestATypeThatHangsOrCannotBeMadeLeavesTheRestArmed(t *testing.T) {
	for method, want := range map[string]string{"constructor": "failed", "Check": "failed", "Traits": "failed", "Describe": "ok"} {
		synctest.Test(t, func(t *testing.T) {
			handlers.Register("spy", func() handlers.Runner {
				if method == "constructor" {
					panic("a bug")
				}
				return &spy{func(name string) {
					if name == method {
						time.Sleep(stuckFor)
					}
				}}
			})
			defer plugin.Unregister("spy")
			cfg := parse(t, "handlers: [{name: spy, type: spy}, {name: b, type: drain, delay: 1s, after: spy, reserve: 2s}]")
			r := rigFor(t, cfg, nil)
			defer r.close()
			r.preempt()
			expect(t, method, r.state().Report.Summary(), "spy="+want+" b=ok")
			expect(t, "the warning names it", strings.Contains(cfg.Warnings.Error(), method), true)
		})
	}
}

// scaler sets a number to zero, and back.
type scaler struct{ workers *string }

func (s *scaler) Run(_ context.Context, turn *handlers.Turn) error {
	defer func() { *s.workers = "0" }()
	return turn.Remember("workers", *s.workers)
}

func (s *scaler) Resume(_ context.Context, turn *handlers.Turn) error {
	*s.workers = turn.Recall("workers")
	return nil
}

func TestEachRunThatRememberedSomethingElseIsResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		workers := "8"
		handlers.Register("scaler", func() handlers.Runner { return &scaler{&workers} })
		defer plugin.Unregister("scaler")
		plan := parse(t, "handlers: {name: pool, type: scaler, when: [migration, preemption]}").Plan
		log, _ := test.NewNullLogger()
		engine := shutdown.NewEngine(plan, shutdown.Options{Log: log, Observe: func(event.Entry) {}, FlushJournal: func() {}})
		defer engine.StopUnlessRunning()
		for _, reason := range []event.Reason{event.Migration, event.Preemption, ""} {
			engine.Notify(event.Notice{Source: "test", Reason: reason})
			pass(s)
		}
		expect(t, "workers", workers, "8")
	})
}

func TestAResumeThatThisAgentCannotRunIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, _ := withResumes(t, "handlers: [{name: a, x, undo}]")
		first, second := newRig(t, config, nil), newRig(t, "handlers: []", nil)
		defer first.close()
		defer second.close()
		first.preempt()
		second.Inherit(event.Replay(first.journal()))
		report := second.state().Report
		expect(t, "fell short, and settled", report.FellShort() && report.Settled, true)
	})
}
