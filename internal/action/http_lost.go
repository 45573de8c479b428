package action

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

// A server may save and exit inside a request, and never answer it. It may also crash there.
// The evidence, and how the server ended, tell the two apart.

// exitGrace is how long a server has to exit, or its file to show, before it is asked again.
const exitGrace = 250 * time.Millisecond

// lostAnswer is the state of a request that was delivered, and got no whole answer.
type lostAnswer struct {
	fault error
	at    time.Time
	// retry is when to ask again, and delay the pause after that.
	retry time.Time
	delay time.Duration
	// refused says that nothing listened at the last try.
	refused bool
}

// findServer comes before the request is written, since the server may exit at once on it.
func (w *wait) findServer(conn net.Conn) {
	if w.exits == nil || len(w.before.Targets) > 0 || w.server.PID != 0 && !w.server.Exited() {
		return
	}
	if server, found := proc.ServerOf(conn); found {
		w.server = server
		w.exits.family.AddHead(server)
	}
}

// targetServer makes the server a target, where only its end can say how the save went.
func (w *wait) targetServer() {
	if w.server.PID != 0 {
		w.exits.targets = []target{{Process: w.server, Hearing: proc.Hears}}
	}
}

func (w *wait) loseAnswer(fault error) {
	w.turn.Remember(turns.AskedMemo, askLost)
	w.lost = &lostAnswer{fault: fault, at: time.Now(), retry: time.Now().Add(exitGrace), delay: firstRetry}
	w.targetServer()
}

// lostDoubt says why evidence that holds does not make up for the answer, or returns "". A
// server that serves on, or that broke off its answer, may have given up half way through a file.
func (w *wait) lostDoubt(exits exitSummary, saved savedFiles) string {
	switch {
	case w.lost == nil, len(saved.files) == 0, saved.whole, exits.over:
	case exits.alive > 0 && !w.lost.refused, isSpoiled(w.lost.fault):
		return w.lost.fault.Error()
	}
	return ""
}

// retryLost asks again when that is due. A server that has exited is not, lest its successor
// save over its work. settling says that the evidence may be about to hold.
func (w *wait) retryLost(ctx context.Context, exits exitSummary, settling bool) error {
	lost := w.lost
	if lost == nil || exits.ended > 0 && exits.alive == 0 || exits.pending || settling || time.Now().Before(lost.retry) {
		return nil
	}
	err := w.HTTP.attempt(ctx, w.turn)
	fault, passing := errors.AsType[passingFault](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !passing:
		w.lost = nil
		return w.noteAnswer(err)
	case fault.delivered:
		lost.at, lost.retry = time.Now(), time.Now().Add(exitGrace)
		fallthrough
	case isSpoiled(err):
		lost.fault = err
	}
	lost.delay = min(2*lost.delay, slowestRetry)
	lost.retry = latest(lost.retry, time.Now().Add(max(lost.delay, min(fault.retryAfter, time.Until(w.turn.Deadline())/2))))
	lost.refused = errors.Is(err, proc.ErrNotRunning)
	return nil
}

// awaitLostAnswer is for a checkpoint with no `until`. It ends when the server answers or has
// gone, so that there is time to upload what that has left.
func (w *wait) awaitLostAnswer(ctx context.Context) error {
	for w.lost != nil {
		w.turn.Progress("%v", w.lost.fault)
		switch exits := w.exits.read(); {
		case exits.failure != nil:
			return exits.failure
		case exits.pending:
		case exits.over, w.lost.refused && exits.ended+exits.alive == 0 && time.Since(w.lost.at) > crashWatch:
			gone := fmt.Sprintf("%v, and the server has gone", w.lost.fault)
			if isSpoiled(w.lost.fault) && (!exits.over || exits.untold != "") {
				return spoil("%s", gone)
			}
			return turns.Unconfirmed(gone + "; no `until` says whether it saved")
		default:
			if err := w.retryLost(ctx, exits, false); err != nil {
				return err
			}
		}
		if err := async.Sleep(ctx, cheapPoll); err != nil {
			return err
		}
	}
	return nil
}

// noteAnswer takes in how the ask's command or request has ended.
func (w *wait) noteAnswer(err error) error {
	if w.accepted = errors.Is(err, errAccepted); w.accepted {
		w.turn.Remember(turns.AskedMemo, askAccepted)
		if w.files.Pattern != "" {
			w.targetServer()
		}
		return nil
	} else if err == nil {
		w.turn.Remember(turns.AskedMemo, turns.Yes)
		if w.Command != nil || w.HTTP != nil {
			w.answered, w.looked = time.Now(), false
		}
	}
	return err
}
