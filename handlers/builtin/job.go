package builtin

import (
	"context"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/job"
)

func init() { handlers.Register("job", func() handlers.Runner { return &jobHandler{} }) }

// jobHandler is a checkpoint whose process the agent also starts.
type jobHandler struct {
	handlers.Action
	Job job.Job `yaml:",inline"`
}

func (h *jobHandler) Check(c *handlers.Config) { h.Job.Check(c, &h.Action) }

func (h *jobHandler) Traits() handlers.Traits { return h.Job.Traits() }

func (h *jobHandler) Describe() string { return h.Job.Describe() }

func (h *jobHandler) Run(ctx context.Context, turn *handlers.Turn) error {
	return h.Job.Save(ctx, turn)
}

func (h *jobHandler) Serve(ctx context.Context, host handlers.Host) { h.Job.Saver.Serve(ctx, host) }

func (h *jobHandler) ObservePeriodic(host handlers.Host, run event.PeriodicRun) {
	h.Job.Saver.NotePeriodic(host, run)
}

func (h *jobHandler) Diagnose(ctx context.Context, host handlers.Host) []finding.Finding {
	return h.Job.Diagnose(ctx, host)
}
