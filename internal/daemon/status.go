package daemon

import (
	"cmp"
	"context"
	"os"
	"time"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

// Status is the daemon now. It is what `status --json` prints.
type Status struct {
	Running   bool      `json:"running"`
	PID       int       `json:"pid"`
	Version   string    `json:"version"`
	StartedAt time.Time `json:"started_at"`
	watcher.Health
	Lock     Lock           `json:"lock"`
	Instance event.Instance `json:"instance"`
	Phase    shutdown.Phase `json:"phase"`
	Ready    bool           `json:"ready"`
	// Listen is where /ready and /metrics are served, or "".
	Listen string `json:"listen"`

	Config       string `json:"config"`
	ConfigDigest string `json:"config_digest"`
	// ReloadError is why the config was refused, at the start or at the last reload.
	ReloadError string `json:"reload_error,omitempty"`
	// Fallback is what runs in place of a config that was refused at the start.
	Fallback config.FallbackPlan `json:"fallback,omitempty"`
	// NoticeSeconds is `notice`, or the attribute that overrides it.
	NoticeSeconds float64       `json:"notice_seconds"`
	Plan          []PlanEntry   `json:"plan"`
	LastEvent     *event.Report `json:"last_event"`
}

// PlanEntry is one handler of the daemon's plan.
type PlanEntry struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Does string `json:"does"`
	// Seconds is the most time that it has in a preemption.
	Seconds float64 `json:"seconds"`
}

func (a *Agent) status() Status {
	cfg := a.config.Load()
	plan := cfg.Plan.WithNotice(a.watcher.Warning())
	state, _ := a.engine.State()
	status := Status{
		Running: true, PID: os.Getpid(), Version: a.options.Version, StartedAt: a.started,
		Health: a.watcher.Health(), Lock: a.system.currentStatus(), Instance: a.watcher.Instance(), Phase: state.Phase, Ready: !state.Draining, Listen: a.Address(),
		Config: cfg.Path, ConfigDigest: cfg.Digest, ReloadError: *a.reloadError.Load(),
		NoticeSeconds: plan.Timing.Notice.Seconds(), Plan: []PlanEntry{}, LastEvent: state.Report,
	}
	if cfg.Fallback != nil {
		status.Fallback, status.ReloadError = cfg.Fallback.Plan, cmp.Or(status.ReloadError, cfg.Fallback.Problems.Error())
	}
	for _, slot := range plan.Schedule(event.Preemption) {
		status.Plan = append(status.Plan, PlanEntry{slot.Name, string(slot.Type), slot.Handler.Describe(), slot.Most.Seconds()})
	}
	return status
}

// AskStatus asks the daemon in runtimeDir. The error may wrap control.ErrNoDaemon.
func AskStatus(ctx context.Context, runtimeDir string) (status Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err = control.Call(ctx, runtimeDir, statusRoute, struct{}{}, func(s Status) { status = s })
	return status, err
}
