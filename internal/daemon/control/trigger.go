package control

import (
	"context"
	"errors"
	"os"
	"time"

	"spot-agent/event"
	"spot-agent/internal/socket"
	"spot-agent/internal/systemd/manager"
)

// handOverTimeout is how long a trigger tries to find whoever has runtime_dir.
const handOverTimeout = 10 * time.Second

var (
	// ErrNotGoingDown says that a trigger came on a healthy VM.
	ErrNotGoingDown = errors.New("this VM is not going down")
	// ErrAlreadyRunning says that another agent has the same runtime_dir.
	ErrAlreadyRunning = errors.New("another spot-agent is already running")
)

// TriggerRequest says who asks for the event.
type TriggerRequest struct {
	// Force starts the event on a healthy VM too.
	Force bool `json:"force"`
	// Units are those that the caller runs in.
	Units []string `json:"units"`
	// InHandler says that the caller is part of a handler's command.
	InHandler bool `json:"in_handler"`
}

// Trigger starts the event or joins it, and returns its report when the handlers have
// ended. If a handler is waiting for the caller, it returns the report as it is.
//
// With no daemon in dir it calls alone or, with ifRunning, returns ErrNoDaemon.
func Trigger(ctx context.Context, dir string, force, ifRunning bool, alone func() (*event.Report, error)) (*event.Report, error) {
	request := TriggerRequest{force, manager.Own(), os.Getenv("SPOT_EVENT_ID") != ""}
	var report *event.Report
	for contact := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err := socket.Call(ctx, dir, TriggerRoute, request, func(r *event.Report) { report = r })
		switch {
		case errors.Is(err, socket.ErrBrokeOff):
			// The daemon has crashed. Its successor carries on, or else this process.
			ifRunning = false
			if report != nil {
				report, contact = nil, time.Now()
			}
		case errors.Is(err, ErrNoDaemon) && !ifRunning:
			if report, err = alone(); !errors.Is(err, ErrAlreadyRunning) {
				return report, err
			}
		case err == nil && report == nil:
			return nil, ErrNotGoingDown
		default:
			return report, err
		}
		if ctx.Err() != nil || time.Since(contact) > handOverTimeout {
			return nil, err
		}
	}
}
