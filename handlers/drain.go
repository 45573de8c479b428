package handlers

import (
	"context"
	"time"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/ui/humanize"
)

// drain gives load balancers time to see /ready fail before it asks.
type drain struct {
	action
	Delay time.Duration `yaml:"delay"`
}

func (h *drain) Prepare(d *strictyaml.Decoder, spec *Spec) {
	h.prepare(d, spec)
	if h.Delay == 0 {
		h.refuseIdle(d, ", a `delay`")
	}
}

func (h *drain) Describe() string {
	if h.Delay == 0 {
		return h.describe("", "")
	}
	return h.describe("wait "+humanize.Duration(h.Delay), "")
}

func (h *drain) leastTime() time.Duration { return h.Delay }

func (h *drain) Run(ctx context.Context, turn *Turn) error {
	if left := h.Delay - time.Since(turn.Started); left > 0 {
		turn.Note("still in its delay of %s", h.Delay)
		h.noteUndisturbed(turn)
		if err := pause(ctx, left); err != nil {
			return err
		}
	}
	_, err := h.run(ctx, turn)
	return err
}
