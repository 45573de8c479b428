package builtin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/ui/humanize"
)

func init() { handlers.Register("flush", func() handlers.Runner { return &flush{} }) }

// flush syncs filesystems, by default last of all.
type flush struct {
	handlers.Action
	Paths []handlers.Path `yaml:"paths"`

	optional bool
}

func (h *flush) Check(c *handlers.Config) {
	h.optional = c.Optional
}

func (h *flush) Traits() handlers.Traits {
	return handlers.Traits{Last: true, DefaultReserve: 2 * time.Second, OnlyAsks: true, NoHold: h.Idle()}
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
		return humanize.Join(", ", h.Action.Describe(), "sync every writable filesystem")
	}
	return humanize.Join(", ", h.Action.Describe(), "sync the filesystems of "+strings.Join(h.paths(), ", "))
}

func (h *flush) filesystems() ([]durable.Filesystem, error) {
	if len(h.Paths) == 0 {
		return durable.Writable()
	}
	return durable.Holding(h.paths()), nil
}

// Anticipate starts write-back early: gigabytes may be dirty.
func (h *flush) Anticipate() {
	filesystems, _ := h.filesystems()
	_ = durable.Sync(filesystems, nil)
}

// Run syncs however the ask went.
func (h *flush) Run(ctx context.Context, turn *handlers.Turn) error {
	askErr := h.Action.Run(ctx, turn)
	turn.ReleaseOS() // a sync loses nothing to a shutdown that goes on beside it
	filesystems, err := h.filesystems()
	if err != nil {
		return err
	}
	err = durable.Sync(filesystems, func(left []string) { turn.Progress("still syncing %s", strings.Join(left, ", ")) })
	count := len(filesystems)
	// Each path's own sync finds it absent: a look beforehand could hang, and cost the others theirs.
	if joined, ok := err.(interface{ Unwrap() []error }); ok && h.optional {
		errs := slices.DeleteFunc(slices.Clone(joined.Unwrap()), confine.IsAbsent)
		if count -= len(joined.Unwrap()) - len(errs); count == 0 {
			return fmt.Errorf("%w: none of its paths exists", handlers.ErrNotRunning)
		}
		err = errors.Join(errs...)
	}
	if errors.Is(err, durable.ErrNoAnswer) && count > 1 {
		return fmt.Errorf("%w; it held up no other filesystem", err)
	} else if err != nil {
		return err
	}
	turn.Progress("synced %s", humanize.Count(count, "filesystem"))
	if doubt := h.doubt(); doubt != "" && askErr == nil {
		return handlers.Unconfirmed("synced %s, but %s", humanize.Count(count, "filesystem"), doubt)
	}
	return askErr
}

// doubt says why a sync that succeeds does not show that the data is safe, or is "".
func (h *flush) doubt() string {
	if len(h.Paths) == 0 {
		return durable.DoubtWritable()
	}
	return durable.DoubtHolding(h.paths()...)
}

func (h *flush) Diagnose(context.Context, handlers.Host) (findings []finding.Finding) {
	for _, path := range h.paths() {
		if _, err := confine.Stat(path); !h.optional || !errors.Is(err, os.ErrNotExist) {
			findings = append(findings, finding.Of("path", err, path+" exists", "mount it, or correct `paths`"))
		}
	}
	if doubt := h.doubt(); doubt != "" {
		findings = append(findings, durable.Warning("mount", doubt))
	}
	return findings
}
