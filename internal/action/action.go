// Package action is what most handlers start with: ask (a command, a signal, a request
// or a stop), and then wait for the evidence that `until` names.
package action

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/turns"
)

// Action is the keys of an ask and its evidence. The zero value does nothing.
type Action struct {
	Command *Command `yaml:"command"`
	Signal  signal   `yaml:"signal"`
	HTTP    *request `yaml:"http"`
	Stop    *stop    `yaml:"stop"`
	Process *process `yaml:"process"`
	Until   *until   `yaml:"until"`

	// ask is the one that was given, unless that is a signal.
	ask ask

	optional bool
	// saves says that the workload is asked to save, so how it ends matters.
	saves bool
	// wantsUnits says that there is a resume command to get SPOT_UNITS.
	wantsUnits bool
	// unanswered says that the last ask was cut before its evidence came.
	unanswered atomic.Bool
}

// Evidence is what confirmed an ask.
type Evidence struct {
	Files []string
	// AskedTwice says that the ask overtook one that had no answer yet.
	AskedTwice bool
}

// ask is a request that is safe to make again after a restart.
type ask interface {
	describe() string
	send(ctx context.Context, turn *turns.Turn) error
	diagnose(ctx context.Context) []finding.Finding
}

// Check reports the keys' mistakes to d, and does ahead of time whatever it can.
func (a *Action) Check(d *strictyaml.Decoder, shell *Shell, optional, saves bool) {
	a.optional, a.saves, a.wantsUnits = optional, saves, shell.Undo != nil
	if a.Command != nil {
		a.ask = a.Command
		a.Command.prepare(shell)
	}
	if a.HTTP != nil {
		a.ask = a.HTTP
		a.HTTP.prepare(d, &a.HTTP, optional)
	}
	if a.Stop != nil {
		a.ask = a.Stop
		a.Stop.prepare(d, &a.Stop, a)
	}
	if a.Process != nil {
		a.Process.prepare(d, &a.Process)
	}
	if a.Until != nil && !a.Until.implied {
		a.Until.prepare(d, &a.Until, shell)
	}
	asks, _ := givenKeys(d, a)
	asks = slices.DeleteFunc(asks, func(key string) bool { return key == "process" || key == "until" })
	awaitsExit := a.Until != nil && a.Until.Exit
	switch {
	case len(asks) > 1:
		d.Errorf(nil, "it has two asks, `%s` and `%s`: give one, or make two handlers and order them with `after`", asks[0], asks[1])
	case d.Faulty():
	case a.Signal != 0 && a.Process == nil:
		d.Errorf(&a.Signal, "`signal` needs a `process` to go to")
	case awaitsExit && a.Process == nil && a.Stop == nil:
		d.Errorf(&a.Until.Exit, "`exit` needs a `process` to watch")
	case a.Process != nil && a.Signal == 0 && !awaitsExit && !optional && (!a.saves || a.Command == nil):
		d.Errorf(&a.Process, "`process` has no effect without `signal`, `until: {exit: true}` or `optional`; there is no default signal")
	case a.Stop != nil && a.saves && a.Until == nil:
		a.Until = &until{Exit: true} // dying of SIGTERM is a clean stop, but no checkpoint
	}
}

// ExpectFile gives an ask that has no `until` this file as its evidence. It comes before Check.
func (a *Action) ExpectFile(pattern string) {
	if pattern != "" && a.Asks() && a.Until == nil {
		a.Until = &until{File: strictyaml.Path(pattern), Exit: a.Stop != nil, implied: true}
	}
}

// Asks reports whether any ask was given.
func (a *Action) Asks() bool {
	return a.Command != nil || a.HTTP != nil || a.Stop != nil || a.Signal != 0
}

// Idle reports whether the action neither asks nor waits.
func (a *Action) Idle() bool { return !a.Asks() && a.Until == nil }

// Describe lists the steps, with no secret in them.
func (a *Action) Describe() string {
	var steps []string
	if a.ask != nil {
		steps = append(steps, a.ask.describe())
	}
	if a.Signal != 0 {
		steps = append(steps, "send "+a.Signal.String()+" to "+a.Process.describe())
	}
	if a.Until != nil {
		steps = append(steps, "wait until "+a.Until.describe())
	}
	return strings.Join(steps, ", ")
}

// Run asks and waits.
func (a *Action) Run(ctx context.Context, turn *turns.Turn) (found Evidence, err error) {
	if turn.Unasked {
		return found, nil
	}
	turn.RanAction.Store(true)
	found.AskedTwice = a.unanswered.Swap(true)
	if found.Files, err = a.askAndWait(ctx, turn); ctx.Err() == nil {
		a.unanswered.Store(false)
	}
	if a.saves && (err == nil || errors.Is(err, turns.ErrUnconfirmed)) {
		took := time.Since(turn.Started)
		if !a.hasTarget() {
			took = 0 // nothing that a cut could tear
		}
		turn.Remember(turns.SavedMemo, took.String())
	}
	return found, err
}

// Overtake says that this action's next ask comes on top of other's.
func (a *Action) Overtake(other *Action) {
	if other != a && other.unanswered.Load() {
		a.unanswered.Store(true)
	}
}

// Watch looks at things as they are now. await then waits for new evidence, with no ask.
func (a *Action) Watch(ctx context.Context, turn *turns.Turn) (await func() ([]string, error), stop func(), err error) {
	now, err := a.takeBaseline(ctx, turn)
	if err != nil {
		return nil, nil, err
	}
	wait := a.newWait(now)
	return func() ([]string, error) { return wait.run(ctx, turn) }, wait.close, nil
}

func (a *Action) askAndWait(ctx context.Context, turn *turns.Turn) (files []string, err error) {
	var before baseline
	recalled := turn.Restarted && json.Unmarshal([]byte(turn.Recall(turns.BaselineMemo)), &before) == nil
	if !recalled {
		if before, err = a.takeBaseline(ctx, turn); err != nil {
			return nil, err
		}
	}
	wait := a.newWait(before)
	defer wait.close()
	if !recalled && (a.Process != nil || a.Until != nil) {
		note, _ := json.Marshal(before)
		turn.Remember(turns.BaselineMemo, string(note))
	}
	if !turn.Restarted || turn.Recall(turns.AskedMemo) == "" {
		// A noted baseline is also the intent to signal, and that is done at most once.
		if wait.signalMayBeLost = recalled && a.Signal != 0; !wait.signalMayBeLost {
			if err := a.send(ctx, turn, before); err != nil {
				return nil, err
			}
			turn.Remember(turns.AskedMemo, turns.Yes)
		}
	}
	if turn.Restarted && a.Until != nil && a.Until.Command != nil {
		if err := endEarlierStep(ctx, turn, "until"); err != nil {
			return nil, err
		}
	}
	files, err = wait.run(ctx, turn)
	if before.Absent != "" && !a.optional && !followsSuccess(turn) && (err == nil || errors.Is(err, turns.ErrUnconfirmed)) {
		err = errors.New(before.Absent)
	}
	return files, err
}

func (a *Action) send(ctx context.Context, turn *turns.Turn, before baseline) (err error) {
	if a.Command != nil {
		turn.Command(func(c *turns.CommandTimes) { c.Began = time.Now() })
		defer turn.Command(func(c *turns.CommandTimes) {
			if err == nil {
				c.Took = time.Since(c.Began)
			}
			c.Began = time.Time{}
		})
	}
	if turn.Restarted && a.Command != nil {
		if err := endEarlierCopy(ctx, turn); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return a.deliver(ctx, turn, before.Targets)
}

// ParentOf returns the key of an action under which key belongs, or "".
func ParentOf(key string) string {
	if strictyaml.HasKey(&process{}, key) {
		return "process"
	} else if strictyaml.HasKey(&until{}, key) {
		return "until"
	}
	return ""
}
