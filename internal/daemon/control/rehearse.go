package control

import (
	"context"
	"errors"
	"sync"

	"spot-agent/event"
)

// ErrNotBegun says that a rehearsal was called off before any handler ran.
var ErrNotBegun = errors.New("interrupted before the rehearsal began")

// RehearsalRequest names the config whose handlers are to run.
type RehearsalRequest struct {
	Config string       `json:"config"`
	Reason event.Reason `json:"reason"`
}

// Rehearse has the daemon in dir run the handlers and then their resumes, and calls show
// with the report whenever it changes. Ending ctx cuts the handlers, not the resumes.
func Rehearse(ctx context.Context, dir string, request RehearsalRequest, show func(*event.Report)) error {
	life := context.WithoutCancel(ctx)
	var armAbort sync.Once
	// Until the rehearsal has begun, it is enough to hang up.
	call, hangUp := context.WithCancel(life)
	defer hangUp()
	keepCall := context.AfterFunc(ctx, hangUp)
	err := Call(call, dir, RehearseRoute, request, func(report *event.Report) {
		armAbort.Do(func() {
			keepCall()
			context.AfterFunc(ctx, func() { _ = Call(life, dir, AbortRoute, report.ID, func(struct{}) {}) })
		})
		show(report)
	})
	if call.Err() != nil {
		return ErrNotBegun
	}
	return err
}
