package control

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/socket"
)

const abortTimeout, abortPause = 10 * time.Second, 100 * time.Millisecond

// RehearsalRequest names the config whose handlers are to run.
type RehearsalRequest struct {
	Config string       `json:"config"`
	Reason event.Reason `json:"reason"`
	// Token names the rehearsal to AbortRoute, until its event's ID does.
	Token string `json:"token"`
}

// Rehearse has the daemon in dir run the handlers and then their resumes, and calls show
// with the report whenever it changes. Ending ctx cuts the handlers, not the resumes.
func Rehearse(ctx context.Context, dir string, request RehearsalRequest, show func(*event.Report)) error {
	request.Token = rand.Text()
	var name atomic.Value
	name.Store(request.Token)
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() {
		// An abort can overtake the request, so it is repeated for as long as the daemon answers.
		for answered := true; answered; {
			attempt, cancel := context.WithTimeout(call, abortTimeout)
			answered = socket.Call(attempt, dir, AbortRoute, name.Load(), func(struct{}) {}) == nil && async.Sleep(call, abortPause) == nil
			cancel()
		}
		hangUp()
	})()
	return socket.Call(call, dir, RehearseRoute, request, func(report *event.Report) {
		name.Store(report.ID)
		show(report)
	})
}
