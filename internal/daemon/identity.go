package daemon

import (
	"context"
	"time"

	"spot-agent/event"
	"spot-agent/internal/daemon/control"
	"spot-agent/watcher/gce"
)

const (
	// identityTimeout is how long resumes wait to learn whether they are this VM's.
	// After it they run: a workload left paused is worse than a needless resume.
	identityTimeout = time.Minute
	// identifyTimeout is the same for a command that only shows things.
	identifyTimeout = 3 * time.Second
)

// awaitIdentity returns the VM, which is not known if ctx has ended first.
func (a *Agent) awaitIdentity(ctx context.Context) event.Instance {
	for settled := a.watcher.Settled(); !a.watcher.Instance().Known() && ctx.Err() == nil; {
		select {
		case <-settled:
			settled = nil
		case <-time.After(min(time.Since(a.started)/4+10*time.Millisecond, 5*time.Second)):
		case <-ctx.Done():
		}
	}
	return a.watcher.Instance()
}

// claimState puts this VM's name on the state that was made without one.
func (a *Agent) claimState(ctx context.Context) {
	if vm := a.awaitIdentity(ctx); vm.Known() {
		a.recorder.Claim(vm)
		cfg := a.config.Load()
		for _, spec := range cfg.Plan.Specs() {
			spec.ClaimLedger(string(cfg.StateDir), a.log)
		}
	}
}

// Identify says which VM this is, as the daemon in runtimeDir or else the metadata
// server has it. The answer is not known if neither does.
func Identify(ctx context.Context, runtimeDir string) event.Instance {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	fromDaemon, cancelAsk := context.WithTimeout(ctx, identifyTimeout/3)
	defer cancelAsk()
	if status, _ := control.AskStatus(fromDaemon, runtimeDir); status.Instance.Known() {
		return status.Instance
	}
	return gce.Identify(ctx)
}
