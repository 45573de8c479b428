package handlers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

const flushReserve = 2 * time.Second

// flush syncs filesystems, by default last of all.
type flush struct {
	action
	Paths []strictyaml.Path `yaml:"paths"`

	// syncing is the turn whose ask is over, so that only its sync is left.
	syncing atomic.Pointer[Turn]
}

func (h *flush) Prepare(d *strictyaml.Decoder, spec *Spec) {
	h.prepare(d, spec)
	spec.Flushes = true
	if !d.Has(&spec.Reserve) {
		spec.Reserve = flushReserve
		if spec.Timeout > 0 {
			spec.Reserve = min(flushReserve, spec.Timeout)
		}
	}
}

func (h *flush) paths() []string {
	paths := make([]string, len(h.Paths))
	for i, path := range h.Paths {
		paths[i] = string(path)
	}
	return paths
}

func (h *flush) Describe() string {
	if len(h.Paths) == 0 {
		return h.describe("", "sync every writable filesystem")
	}
	return h.describe("", "sync the filesystems of "+strings.Join(h.paths(), ", "))
}

func (h *flush) filesystems() ([]durable.Filesystem, error) {
	if len(h.Paths) == 0 {
		return durable.Writable()
	}
	return durable.Holding(h.paths()), nil
}

// anticipate starts write-back early: gigabytes may be dirty.
func (h *flush) anticipate() {
	filesystems, _ := h.filesystems()
	_ = durable.Sync(filesystems, nil)
}

func (h *flush) onlySyncs(turn *Turn) bool {
	return h.idle() || turn != nil && h.syncing.Load() == turn
}

// Run syncs however the ask went.
func (h *flush) Run(ctx context.Context, turn *Turn) error {
	_, askErr := h.run(ctx, turn)
	h.syncing.Store(turn)
	filesystems, err := h.filesystems()
	if err != nil {
		return err
	}
	err = durable.Sync(filesystems, func(left []string) { turn.Note("still syncing %s", strings.Join(left, ", ")) })
	count := len(filesystems)
	// Each path's own sync finds it absent: a look beforehand could hang, and cost the others theirs.
	if joined, ok := err.(interface{ Unwrap() []error }); ok && h.optional {
		errs := slices.DeleteFunc(slices.Clone(joined.Unwrap()), isAbsence)
		if count -= len(joined.Unwrap()) - len(errs); count == 0 {
			return fmt.Errorf("%w: none of its paths exists", proc.ErrNotRunning)
		}
		err = errors.Join(errs...)
	}
	if errors.Is(err, durable.ErrNoAnswer) && count > 1 {
		return fmt.Errorf("%w; it held up no other filesystem", err)
	} else if err != nil {
		return err
	}
	turn.Note("synced %s", humanize.Count(count, "filesystem"))
	return askErr
}

func (h *flush) Diagnose(ctx context.Context, host Host) []finding.Finding {
	findings := h.action.Diagnose(ctx, host)
	for _, path := range h.paths() {
		if _, err := confine.Stat(path); !h.optional || !errors.Is(err, os.ErrNotExist) {
			findings = append(findings, finding.Of("path", err, path+" exists", "mount it, or correct `paths`"))
		}
	}
	return findings
}
