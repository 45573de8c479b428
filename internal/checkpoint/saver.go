// Package checkpoint gets a workload's work onto the disk and off the VM. One Saver
// does that for events and for the timer.
package checkpoint

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/checkpoint/live"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/proc/openfiles"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

// Saver saves one file or folder. Its exported fields are keys of the config.
type Saver struct {
	Path    handlers.Path   `yaml:"path"`
	Upload  destination     `yaml:"upload"`
	Restore bool            `yaml:"restore"`
	Keep    int             `yaml:"keep"`
	Every   time.Duration   `yaml:"every"`
	Watch   handlers.Path   `yaml:"watch"`
	Exclude ignore.Patterns `yaml:"exclude"`
	Export  *export         `yaml:"export"`

	// RuntimeDir is the config's runtime_dir, and no key. It is set once every handler has been checked.
	RuntimeDir string `yaml:"-"`

	// ask has the workload save.
	ask      *handlers.Action
	optional bool
	history  history.Log
	// place is Upload on a VM with a made-up name, to tell two uploads apart, and exportPlace the export's.
	place, exportPlace store.Location
	unanswered         unanswered
	// lastAsk is the latest beside an upload.
	lastAsk atomic.Pointer[asking]
	room    live.Room
	// pruneNow holds a token after each periodic run.
	pruneNow chan struct{}
	// follower is nil unless the daemon is following `watch`.
	follower atomic.Pointer[follower]

	opening sync.Mutex
	// opened is shared by all saves, so that one carries on from another that was cut.
	opened *archive.Archive
}

// Savers lists those of one config, in its order.
type Savers []*Saver

// Name is that of the handler which holds the Saver.
func (s *Saver) Name() string { return s.history.Handler }

// Describe says in one line what Save does.
func (s *Saver) Describe() string {
	steps := []string{s.ask.Describe()}
	if s.Path != "" {
		steps = append(steps, "sync "+string(s.Path))
	} else if s.ask.Keys().UntilFile != "" {
		steps = append(steps, "sync it")
	}
	if s.Upload != "" {
		steps = append(steps, "upload it to "+string(s.Upload))
	}
	if s.Export != nil {
		steps = append(steps, "export to "+string(s.Export.To))
	}
	if s.Every > 0 {
		return humanize.Join(", ", steps...) + "; also every " + humanize.Duration(s.Every)
	}
	return humanize.Join(", ", steps...)
}

// Save asks the workload to save, and gets `path` onto the disk and into the store.
func (s *Saver) Save(ctx context.Context, turn *handlers.Turn) error {
	if s.Path != "" && !turn.Unasked && !s.ask.Idle() {
		go openfiles.Look(time.Now()) // so that what the job opens for its answer is known to be new
	}
	if s.Upload != "" {
		return s.saveAndUpload(ctx, turn)
	}
	return s.saveLocally(ctx, turn)
}

// patience is how long a run waits for a save that is under way. Between events, the next run can take that.
func (s *Saver) patience(turn *handlers.Turn) time.Duration {
	const inEvent, longest, shortest = 10 * time.Minute, 30 * time.Second, 2 * time.Second
	switch turn.Reason {
	case event.Periodic:
		return min(max(s.Every/2, shortest), longest)
	case event.Watch, event.Save:
		return longest
	}
	return inEvent
}
