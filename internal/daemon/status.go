package daemon

import (
	"cmp"
	"os"

	"spot-agent/event"
	"spot-agent/internal/daemon/control"
)

func (a *Agent) status() control.Status {
	cfg := a.config.Load()
	plan := cfg.Plan.WithNotice(a.watcher.Warning())
	state, _ := a.engine.State()
	status := control.Status{
		Running: true, PID: os.Getpid(), Version: a.options.Version, StartedAt: a.started,
		Health: a.watcher.Health(), Lock: a.system.currentStatus(), Instance: a.watcher.Instance(), Phase: state.Phase, Ready: !state.Draining, Listen: a.Address(),
		Config: cfg.Path, ConfigDigest: cfg.Digest, ReloadError: *a.reloadError.Load(),
		NoticeSeconds: plan.Timing.Notice.Seconds(), Plan: []control.PlanEntry{}, LastEvent: state.Report,
	}
	if cfg.Fallback != nil {
		status.Fallback, status.ReloadError = cfg.Fallback.Plan, cmp.Or(status.ReloadError, cfg.Fallback.Problems.Error())
	}
	for _, slot := range plan.Schedule(event.Preemption) {
		status.Plan = append(status.Plan, control.PlanEntry{Name: slot.Name, Type: string(slot.Type), Does: slot.Handler.Describe(), Seconds: slot.Most.Seconds()})
	}
	return status
}
