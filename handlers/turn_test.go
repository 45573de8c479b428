package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/handlers/handlertest"
)

type runFunc func(context.Context, *handlers.Turn) error

func (f runFunc) Run(ctx context.Context, turn *handlers.Turn) error { return f(ctx, turn) }

var site = regexp.MustCompile(`\(turn_test.go:\d+\)`)

func TestNotesAreInEveryResult(t *testing.T) {
	for _, c := range []struct {
		keys string
		end  func(context.Context) error
		want event.Outcome
	}{
		{"", func(context.Context) error { return nil }, event.Outcome{Result: event.OK, Detail: "half way; a; b 2"}},
		{"", func(context.Context) error { return errors.New("broken") }, event.Outcome{Result: event.Failed, Error: "broken; a; b 2"}},
		{"", func(context.Context) error { panic("a bug") }, event.Outcome{Result: event.Failed, Error: "panic: a bug (here); a; b 2"}},
		{"", func(context.Context) error { return handlers.Unconfirmed("no %s", "answer") }, event.Outcome{Result: event.Unconfirmed, Error: "no answer; a; b 2"}},
		{"", func(context.Context) error { return handlers.ErrNotRunning }, event.Outcome{Result: event.Failed, Error: "not running; a; b 2"}},
		{"optional: true", func(context.Context) error { return handlers.ErrNotRunning }, event.Outcome{Result: event.Skipped, Error: "not running; a; b 2"}},
		{"optional: true", func(context.Context) error { return errors.Join(handlers.ErrNotRunning, errors.New("broken")) },
			event.Outcome{Result: event.Failed, Error: "not running; broken; a; b 2"}},
		{"", func(context.Context) error {
			return fmt.Errorf("x: %w", errors.Join(handlers.Unconfirmed("no"), errors.New("broken")))
		},
			event.Outcome{Result: event.Failed, Error: "x: no; broken; a; b 2"}},
		{"timeout: 3s", func(ctx context.Context) error { <-ctx.Done(); return nil }, event.Outcome{Result: event.Timeout, Error: "cut at its timeout of 3s: half way; a; b 2"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			got := handlertest.New(t, runFunc(func(ctx context.Context, turn *handlers.Turn) error {
				turn.Progress("starting")
				turn.Note("a")
				turn.Note("b %d", 2)
				turn.Progress("half way")
				return c.end(ctx)
			}), c.keys).Run()
			if got.Error = site.ReplaceAllString(got.Error, "(here)"); got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestNotesAndMemosHaveLimits(t *testing.T) {
	remembered := 0
	got := handlertest.New(t, runFunc(func(_ context.Context, turn *handlers.Turn) error {
		for i := range 10_000 {
			turn.Note("%d", i)
			if turn.Remember("key", "value") == nil {
				remembered++
			}
		}
		return nil
	}), "").Run()
	if !strings.HasPrefix(got.Detail, "9984; ") || !strings.HasSuffix(got.Detail, "; 9999") || remembered != 163 {
		t.Errorf("remembered %d times, and ended %+v", remembered, got)
	}
}

// leaver does something of its own before its ask.
type leaver struct {
	*handlers.Action
	early error
}

func (l *leaver) Run(ctx context.Context, turn *handlers.Turn) error {
	if err := errors.Join(turn.Remember("disturbed", "pool-7"), l.early); err != nil {
		return err
	}
	return l.Action.Run(ctx, turn)
}

func (l *leaver) Resume(_ context.Context, turn *handlers.Turn) error {
	return os.WriteFile(filepath.Dir(turn.StateDir)+"/log", []byte("joined "+turn.Recall("disturbed")+"\n"), 0o600)
}

func TestATypesOwnResumeComesFirstWhetherOrNotItsAskWentOut(t *testing.T) {
	for early, want := range map[error]event.Result{nil: event.OK, errors.New("broken"): event.Failed, handlers.ErrNotRunning: event.Skipped} {
		h := handlertest.New(t, &leaver{early: early}, "{command: touch asked, until: {file: asked}, resume: echo command >>log, dir: ., optional: true}")
		outcome, resumed := h.Run(), h.Resume()
		if log, _ := os.ReadFile(h.Dir + "/log"); outcome.Result != want || resumed == nil || string(log) != "joined pool-7\ncommand\n" {
			t.Errorf("it ended %+v, resumed %+v, and logged %q", outcome, resumed, log)
		}
	}
}

func TestAnEmbeddedActionIsCheckedDescribedAndDiagnosed(t *testing.T) {
	if err := handlertest.Check(t, &leaver{}, "signal: TERM"); err == nil || !strings.Contains(err.Error(), "`signal` needs a `process`") {
		t.Errorf("got %v", err)
	}
	h := handlertest.New(t, &leaver{}, "command: [/nonexistent/program]")
	if findings := h.Diagnose(); h.Describe() != "run /nonexistent/program" || len(findings) != 1 || findings[0].Status != finding.Fail {
		t.Errorf("%q: %+v", h.Describe(), findings)
	}
}

type ticker struct {
	handlers.Action
	runs []event.Result
}

func (*ticker) Traits() handlers.Traits { return handlers.Traits{Every: time.Minute} }

func (k *ticker) ObservePeriodic(_ handlers.Host, run event.PeriodicRun) {
	k.runs = append(k.runs, run.Result)
}

func TestAnyTypeCanRunOnATimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
		defer cancel()
		if err := handlertest.Check(t, &ticker{}, "stop: {unit: job}"); err == nil || !strings.Contains(err.Error(), "would end the workload each time") {
			t.Errorf("got %v", err)
		}
		k := &ticker{}
		handlertest.New(t, k, "").Serve(ctx)
		if !slices.Equal(k.runs, []event.Result{event.OK, event.OK}) {
			t.Errorf("got %v", k.runs)
		}
	})
}

// custom has an Action, and leaves it alone.
type custom struct {
	handlers.Action
	run, resume func()
}

func (c *custom) Run(context.Context, *handlers.Turn) error    { c.run(); return nil }
func (c *custom) Resume(context.Context, *handlers.Turn) error { c.resume(); return nil }

func TestAnAskThatWasNeverMadeIsNotOK(t *testing.T) {
	if got := handlertest.New(t, &custom{run: func() {}}, "command: save").Run(); got.Result != event.Unconfirmed {
		t.Errorf("got %+v", got)
	}
}

func TestAResumeThatPanicsDoesNotCostTheCommandItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := handlertest.New(t, &custom{run: func() {}}, "{resume: echo once >>log, dir: .}")
		h.Run()
		resumed := h.Resume()
		if log, _ := os.ReadFile(h.Dir + "/log"); resumed.Result != event.Failed || !strings.Contains(resumed.Error, "turn_test.go") || string(log) != "once\n" {
			t.Errorf("resumed %+v, and logged %q", resumed, log)
		}
	})
}

func TestAResumeWaitsForARunThatOutlivedItsCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := make(chan string, 2)
		h := handlertest.New(t, &custom{run: func() { time.Sleep(9 * time.Second); calls <- "run" }, resume: func() { calls <- "resume" }}, "timeout: 1s")
		h.Run()
		if resumed := h.Resume(); <-calls != "run" || resumed.Outcome != (event.Outcome{Result: event.OK}) {
			t.Errorf("the resume came first, or ended %+v", resumed)
		}
	})
}
