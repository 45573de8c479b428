// Package action is what most handlers start with: ask (a command, a signal, a request
// or a stop), and then wait for the evidence that `until` names.
package action

import (
	"context"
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
	// lastAsk is the latest that went out.
	lastAsk atomic.Pointer[openAsk]
}

// The values of turns.AskedMemo for a request that was only accepted, and one whose answer was lost.
const askAccepted, askLost = "accepted", "lost"

// verdictMargin is how long before the cut Run gives its verdict at the latest.
const verdictMargin = 100 * time.Millisecond

// ask is a request that is safe to make again after a restart.
type ask interface {
	describe() string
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
	case a.Process != nil && a.Signal == 0 && !awaitsExit && !optional && (!a.saves || a.Command == nil && a.HTTP == nil):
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

// Run asks, waits, and gives the verdict.
func (a *Action) Run(ctx context.Context, turn *turns.Turn) error {
	answer, err := a.Ask(ctx, turn, Options{})
	defer answer.Close() //nolint:staticcheck // there is an answer beside an error too
	if err == nil && !a.Idle() {
		_, err = answer.Verdict(ctx, cutOf(ctx, turn).Add(-verdictMargin))
	}
	return err
}

// Ask asks, and waits until the evidence holds or the ask has fallen short. The answer is never nil.
func (a *Action) Ask(ctx context.Context, turn *turns.Turn, options Options) (*Answer, error) {
	turn.RanAction.Store(true)
	w, recalled, err := a.newWait(ctx, turn, options)
	if err != nil {
		return &Answer{err: err}, err
	}
	err = w.askAndWait(ctx, recalled)
	if w.asking != nil && ctx.Err() == nil && !w.staysOpen {
		w.asking.answered.Store(true)
	}
	held := err == nil || errors.Is(err, turns.ErrUnconfirmed)
	if held && w.before.Absent != "" && !a.optional && !followsSuccess(turn) {
		err, held = errors.New(w.before.Absent), false
	}
	if held && a.saves {
		took := time.Since(turn.Started)
		if !a.hasTarget() {
			took = 0 // nothing that a cut could tear
		}
		turn.Remember(turns.SavedMemo, took.String())
	}
	answer := &Answer{Files: w.saved.files, Requests: w.requests.files(), Whole: held && err != nil && w.whole, err: err, wait: w}
	answer.Failed = err != nil && w.wentWrong(err, held)
	return answer, err
}

// wentWrong tells a save that failed from one that did not happen. held says that its evidence did.
func (w *wait) wentWrong(err error, held bool) bool {
	exits := w.exits.read()
	if held {
		return (exits.died || exits.untold != "" && len(w.saved.files) > 0) && !w.saved.whole
	}
	return isSpoiled(err) || w.failed || w.lost != nil && isSpoiled(w.lost.fault) || exits.failure != nil
}

func (w *wait) askAndWait(ctx context.Context, recalled bool) error {
	turn := w.turn
	asked := ""
	if turn.Restarted {
		asked = turn.Recall(turns.AskedMemo)
	}
	if w.options.BeforeAsk != nil && ctx.Err() == nil {
		w.options.BeforeAsk(w.before.Asked)
	}
	switch {
	case asked == askLost && w.HTTP != nil:
		w.loseAnswer(errors.New(w.HTTP.describe() + " was not answered"))
	case asked != "":
		w.accepted = asked == askAccepted
	case recalled && w.Signal != 0:
		// A noted baseline is also the intent to signal, and a restart does not repeat that.
		w.signalMayBeLost = true
	default:
		if err := w.send(ctx); err != nil {
			return err
		}
	}
	if w.options.OnSent != nil {
		w.options.OnSent(w.requests.files())
	}
	if turn.Restarted && w.Until != nil && w.Until.Command != nil {
		if err := endEarlierStep(ctx, turn, "until"); err != nil {
			return err
		}
	}
	return w.run(ctx)
}

func (w *wait) send(ctx context.Context) error {
	if w.turn.Restarted && w.Command != nil {
		if err := endEarlierCopy(ctx, w.turn); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	w.sent = time.Now()
	if err := w.deliver(ctx); w.lost == nil {
		return w.noteAnswer(err)
	}
	return nil
}

// runCommand runs the ask's command, and then watches what that has left running.
func (w *wait) runCommand(ctx context.Context) error {
	w.requests.begin(ctx)
	defer w.requests.end(w.turn)
	w.turn.Command(func(c *turns.CommandTimes) { c.Began = time.Now() })
	err := w.Command.send(ctx, w.turn)
	w.turn.Command(func(c *turns.CommandTimes) {
		if err == nil {
			c.Took = time.Since(c.Began)
		}
		c.Began = time.Time{}
	})
	if err == nil {
		w.exits.adoptLeftovers(w.turn)
	} else if w.turn.RanCommand() {
		return spoiled{err}
	}
	return err
}

// cutOf returns when the turn's time ends, or that of ctx if the type has given less.
func cutOf(ctx context.Context, turn *turns.Turn) time.Time {
	if own, has := ctx.Deadline(); has && own.Before(turn.Deadline()) {
		return own
	}
	return turn.Deadline()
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
