package handlers

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/turns"
)

// maxRemembered keeps a turn's memos well inside the room that the record reserves.
const maxRemembered = 16 << 10

// Turn is one run of one handler, or one attempt at its resume. Its methods are safe
// for concurrent use.
type Turn struct {
	EventID   string
	Reason    event.Reason
	Rehearsal bool
	// Unasked says that this run must leave the job alone: the type does not call its
	// Action, which would do nothing. No resume follows. That is so for the reason
	// event.Watch, and between events wherever the ask would end the job.
	Unasked bool
	// Handler is the handler's `name`.
	Handler string
	// Summary is one line of the results so far: "train=ok web=timeout".
	Summary string
	// Noticed is when the event began.
	Noticed time.Time
	// Started is the turn's first start. Restarted says that an earlier agent began
	// it and died.
	Started   time.Time
	Restarted bool
	// StateDir is the setting state_dir.
	StateDir string
	// Log is the agent's, and never blocks.
	Log logrus.FieldLogger

	turn       *turns.Turn
	remembered atomic.Int64
}

func newTurn(t *turns.Turn) *Turn {
	return &Turn{
		EventID: t.EventID, Reason: t.Reason, Rehearsal: t.Rehearsal, Unasked: t.Unasked, Handler: t.Handler, Summary: t.Summary, Noticed: t.Noticed,
		Started: t.Started, Restarted: t.Restarted, StateDir: t.StateDir, Log: t.Log.WithField("handler", t.Handler), turn: t,
	}
}

// Note adds to the result, however the turn ends. The result keeps the last 16 notes,
// and 1,000 characters of each. It is recorded, so leave secrets out.
func (t *Turn) Note(format string, args ...any) { t.turn.Note(fmt.Sprintf(format, args...)) }

// Progress says how far the handler has come, in place of what it said before. The
// latest explains a timeout, or starts the detail of an ok.
func (t *Turn) Progress(format string, args ...any) { t.turn.Progress(format, args...) }

// Deadline returns the time of the cut, which a later signal can bring forward.
func (t *Turn) Deadline() time.Time { return t.turn.Deadline() }

// Instance names the VM, as far as the metadata server has.
func (t *Turn) Instance() event.Instance { return t.turn.Instance() }

// LeaveUnasked sets Unasked, for a type that knows why its Action must not run this time.
func (t *Turn) LeaveUnasked() {
	t.Unasked = true
	t.turn.RanAction.Store(true)
}

// ReleaseOS lets a shutdown go on beside the rest of the turn.
func (t *Turn) ReleaseOS() { t.turn.ReleaseOS() }

// Remember keeps text for the handler's Resume, and for its Run after a restart of the
// agent. Call it before the step that it describes. It is recorded, so leave secrets
// out. It refuses more than 16 KiB in all, counting each call as 100 bytes or more.
func (t *Turn) Remember(key, value string) error {
	if !utf8.ValidString(key) || !utf8.ValidString(value) {
		return errors.New("a turn can remember only UTF-8 text")
	} else if t.remembered.Add(int64(max(100, len(key)+len(value)))) > maxRemembered {
		return fmt.Errorf("a turn can remember at most %d KiB", maxRemembered>>10)
	}
	t.turn.Remember(turns.OwnPrefix+key, value)
	return nil
}

// Recall returns what Remember was last given for key in this event, or "". A power cut
// can lose what was remembered in the moment before it.
func (t *Turn) Recall(key string) string { return t.turn.Recall(turns.OwnPrefix + key) }
