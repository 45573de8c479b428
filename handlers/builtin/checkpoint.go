package builtin

import (
	"context"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint"
)

func init() { handlers.Register("checkpoint", func() handlers.Runner { return &checkpointer{} }) }

// checkpointer asks a workload to save, and gets what it saved onto the disk and,
// with `upload`, off the VM.
type checkpointer struct {
	handlers.Action
	Saver checkpoint.Saver `yaml:",inline"`
}

func (h *checkpointer) Check(c *handlers.Config) {
	if h.Saver.Path == "" && h.Saver.Watch == "" {
		h.Require(c, "a `path`")
	}
	h.Saver.Check(c, &h.Action)
}

func (h *checkpointer) Traits() handlers.Traits { return h.Saver.Traits() }

func (h *checkpointer) Describe() string { return h.Saver.Describe() }

func (h *checkpointer) Run(ctx context.Context, turn *handlers.Turn) error {
	_, err := h.Saver.Run(ctx, turn, checkpoint.Manner{})
	return err
}

func (h *checkpointer) Serve(ctx context.Context, host handlers.Host) { h.Saver.Serve(ctx, host) }

func (h *checkpointer) ObservePeriodic(host handlers.Host, run event.PeriodicRun) {
	h.Saver.NotePeriodic(host, run)
}

func (h *checkpointer) Diagnose(ctx context.Context, host handlers.Host) []finding.Finding {
	return h.Saver.Diagnose(ctx, host)
}
