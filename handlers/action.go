package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
)

// Memos that carry an action across a restart of the agent.
const (
	sceneMemo = "scene"
	askedMemo = "asked"
)

// action is what most types start with: ask, then wait for evidence.
type action struct {
	Command *command `yaml:"command"`
	Signal  signal   `yaml:"signal"`
	HTTP    *request `yaml:"http"`
	Stop    *stop    `yaml:"stop"`
	Process *process `yaml:"process"`
	Until   *until   `yaml:"until"`

	// ask is the one that was given, unless that is a signal.
	ask      ask
	optional bool
	// saves says that the workload is asked to save, so how it ends matters.
	saves bool
	// wantsUnits says that there is a resume command to get SPOT_UNITS.
	wantsUnits bool
}

// ask is a request that is safe to make again after a restart.
type ask interface {
	describe() string
	send(ctx context.Context, turn *Turn) error
	diagnose(ctx context.Context) []finding.Finding
}

func (a *action) prepare(d *strictyaml.Decoder, spec *Spec) {
	a.optional, a.wantsUnits = spec.Optional, spec.Undo != nil
	if a.Command != nil {
		a.ask = a.Command
		a.Command.prepare(&spec.shell)
	}
	if a.HTTP != nil {
		a.ask = a.HTTP
		a.HTTP.prepare(d, &a.HTTP, spec.Optional)
	}
	if a.Stop != nil {
		a.ask = a.Stop
		a.Stop.prepare(d, &a.Stop, a)
	}
	if a.Process != nil {
		a.Process.prepare(d, &a.Process)
	}
	if a.Until != nil {
		a.Until.prepare(d, &a.Until, &spec.shell)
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
	case a.Process != nil && a.Signal == 0 && !awaitsExit && !spec.Optional && (!a.saves || a.Command == nil):
		d.Errorf(&a.Process, "`process` has no effect without `signal`, `until: {exit: true}` or `optional`; there is no default signal")
	case a.Stop != nil && a.saves && a.Until == nil:
		a.Until = &until{Exit: true} // dying of SIGTERM is a clean stop, but no checkpoint
	}
}

// idle reports whether the action neither asks nor waits.
func (a *action) idle() bool { return a.ask == nil && a.Signal == 0 && a.Until == nil }

// refuseIdle rejects a handler that does nothing. more names the type's own keys
// that would give it something to do.
func (a *action) refuseIdle(d *strictyaml.Decoder, more string) {
	if a.idle() && !d.Faulty() {
		d.Errorf(nil, "it does nothing: give it an ask (such as `command`, `signal`, `http` or `stop`)%s or an `until`", more)
	}
}

// describe joins the action's steps with those that its type adds around them.
func (a *action) describe(before, after string) string {
	steps := []string{before}
	if a.ask != nil {
		steps = append(steps, a.ask.describe())
	}
	if a.Signal != 0 {
		steps = append(steps, "send "+a.Signal.String()+" to "+a.Process.describe())
	}
	if a.Until != nil {
		steps = append(steps, "wait until "+a.Until.describe())
	}
	return strings.Join(slices.DeleteFunc(append(steps, after), func(step string) bool { return step == "" }), ", ")
}

// run asks and waits. It returns the files that served as evidence.
func (a *action) run(ctx context.Context, turn *Turn) (files []string, err error) {
	return a.runAround(ctx, turn, justSend)
}

func justSend(send func() error) error { return send() }

// runAround is run with the ask made through around.
func (a *action) runAround(ctx context.Context, turn *Turn, around func(send func() error) error) (files []string, err error) {
	var before scene
	recalled := turn.Restarted && json.Unmarshal([]byte(turn.recall(sceneMemo)), &before) == nil
	if !recalled {
		if before, err = a.survey(ctx, turn); err != nil {
			return nil, err
		}
	}
	wait := a.newWait(before)
	defer wait.close()
	if !recalled && (a.Process != nil || a.Until != nil) {
		note, _ := json.Marshal(before)
		turn.remember(sceneMemo, string(note))
	}
	if !turn.Restarted || turn.recall(askedMemo) == "" {
		// A noted scene is also the intent to signal, and that is done at most once.
		if wait.signalMayBeLost = recalled && a.Signal != 0; !wait.signalMayBeLost {
			if err := around(func() error { return a.send(ctx, turn, before) }); err != nil {
				return nil, err
			}
			turn.remember(askedMemo, yes)
		}
	}
	if turn.Restarted && a.Until != nil && a.Until.Command != nil {
		if err := endEarlierStep(ctx, turn, "until"); err != nil {
			return nil, err
		}
	}
	files, err = wait.run(ctx, turn)
	if before.Absent != "" && !a.optional && !turn.followsSuccess() && (err == nil || errors.Is(err, errUnconfirmed)) {
		err = errors.New(before.Absent)
	}
	return files, err
}

func (a *action) send(ctx context.Context, turn *Turn, before scene) error {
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
