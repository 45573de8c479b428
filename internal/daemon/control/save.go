package control

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/socket"
	"spot-agent/shutdown"
)

// SaveRequest asks for a save with the handlers of the daemon's own plan.
type SaveRequest struct {
	shutdown.SaveOptions
	// Token names the save to StopSaveRoute.
	Token string `json:"token"`
}

// SaveAnswer is either why there is no such save, or how far it has come.
type SaveAnswer struct {
	Refusal string            `json:"refusal,omitempty"`
	Report  *event.SaveReport `json:"report,omitempty"`
}

// StopSaveRequest calls a save off.
type StopSaveRequest struct {
	Token string `json:"token"`
	Kill  bool   `json:"kill"`
}

// Refusal is a save that the plan does not allow, so that nothing was run.
type Refusal struct{ Reason string }

func (r Refusal) Error() string { return r.Reason }

// Save has the daemon in dir take checkpoints, and calls show with the report whenever it
// changes. Ending ctx stops the save, and ending kill stops a command that is saving too.
// Either way Save waits for the resumes.
func Save(ctx, kill context.Context, dir string, options shutdown.SaveOptions, show func(*event.SaveReport)) error {
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	token, known := rand.Text(), make(chan struct{})
	stop := func(request StopSaveRequest) {
		attempt, cancel := context.WithDeadline(call, time.Now().Add(abortTimeout))
		defer cancel()
		// A daemon that does not answer stops the save once it sees that its caller has gone.
		if _, ok := async.Receive(attempt, known); !ok || socket.Call(attempt, dir, StopSaveRoute, request, func(struct{}) {}) != nil && attempt.Err() != nil {
			hangUp()
		}
	}
	defer context.AfterFunc(ctx, func() { stop(StopSaveRequest{Token: token}) })()
	defer context.AfterFunc(kill, func() { stop(StopSaveRequest{Token: token, Kill: true}) })()

	answered, unfinished := sync.OnceFunc(func() { close(known) }), socket.ErrBrokeOff
	err := socket.Call(call, dir, SaveRoute, SaveRequest{options, token}, func(answer SaveAnswer) {
		if answered(); answer.Report == nil {
			unfinished = Refusal{answer.Refusal}
		} else if show(answer.Report); answer.Report.Over {
			unfinished = nil
		}
	})
	if err == nil || unfinished == nil {
		return unfinished
	} else if errors.Is(err, socket.ErrNoRoute) {
		return errors.New("the daemon is of a version that cannot save on request: restart it")
	}
	return err
}
