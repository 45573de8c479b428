package docker

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// AskToStop sends a container its stop signal, and does not wait. It goes past the
// engine, which would take it for a manual stop and keep the container down after a boot.
func AskToStop(ctx context.Context, id string) error {
	engine, err := Local()
	if err != nil {
		return err
	}
	details, err := engine.Inspect(ctx, Container{ID: id})
	if err != nil {
		return err
	}
	main, err := engine.MainProcess(ctx, Container{ID: id})
	if err != nil {
		return err
	}
	name := strings.TrimPrefix(strings.ToUpper(details.Config.StopSignal), "SIG")
	number, _ := strconv.Atoi(name)
	return main.Signal(cmp.Or(syscall.Signal(number), unix.SignalNum("SIG"+name), syscall.SIGTERM))
}
