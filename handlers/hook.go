package handlers

import (
	"context"

	"spot-agent/internal/config/strictyaml"
)

// hook asks and waits, and adds nothing.
type hook struct{ action }

func (h *hook) Prepare(d *strictyaml.Decoder, spec *Spec) {
	h.prepare(d, spec)
	h.refuseIdle(d, "")
}

func (h *hook) Describe() string { return h.describe("", "") }

func (h *hook) Run(ctx context.Context, turn *Turn) error {
	_, err := h.run(ctx, turn)
	return err
}
