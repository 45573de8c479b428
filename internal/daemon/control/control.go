// Package control is the routes of the daemon's socket in runtime_dir, and their clients.
package control

import (
	"context"

	"spot-agent/internal/socket"
)

// ErrNoDaemon says that nothing listens in runtime_dir.
var ErrNoDaemon = socket.ErrNoDaemon

// YieldRoute is served only by a `job exec` that stands in for the daemon.
const YieldRoute = "/yield"

// AskToYield returns nil if the daemon in runtimeDir is a stand-in, which then stops.
func AskToYield(ctx context.Context, runtimeDir string) error {
	return socket.Call(ctx, runtimeDir, YieldRoute, struct{}{}, func(struct{}) {})
}
