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
	Upload  Destination     `yaml:"upload"`
	Restore bool            `yaml:"restore"`
	Keep    int             `yaml:"keep"`
	Every   time.Duration   `yaml:"every"`
	Watch   handlers.Path   `yaml:"watch"`
	Exclude ignore.Patterns `yaml:"exclude"`
	Export  *export         `yaml:"export"`

	// RuntimeDir is the config's runtime_dir, and no key. It is set once every handler has been checked.
	RuntimeDir string `yaml:"-"`
	// ExcludesLocally says that its handler has a use for Exclude with no Upload.
	ExcludesLocally bool `yaml:"-"`
	// IsFrozen says that its handler saves the workload's memory too.
	IsFrozen bool `yaml:"-"`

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
	learner  learner

	opening sync.Mutex
	// opened is shared by all saves, so that one carries on from another that was cut.
	opened *archive.Archive
}

// Savers lists those of one config, in its order.
type Savers []*Saver

// Name is that of the handler which holds the Saver.
func (s *Saver) Name() string { return s.history.Handler }

// Describe says in one line what Run does.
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
	text := humanize.Join(", ", steps...)
	if s.Every > 0 {
		text += "; also every " + humanize.Duration(s.Every)
	}
	if s.Watch != "" {
		text += "; also at each new " + string(s.Watch)
	}
	return text
}

// Traits are for the handler that holds the Saver.
func (s *Saver) Traits() handlers.Traits {
	traits := handlers.Traits{Saves: true, Every: s.Every, OnlyAsks: true}
	if s.Path != "" {
		// A writer that is stopped would change the folder under its sync or upload.
		traits.Files = []string{string(s.Path)}
	}
	if s.Upload != "" {
		traits.Caution = "the upload is real, and becomes the latest checkpoint in " + string(s.Upload) + " unless another VM made that"
	}
	return traits
}

// Manner is what a handler that runs the workload itself knows of one save. The zero value knows nothing.
type Manner struct {
	// These are those of live.Options.
	IsExact, HasCopy, IsPrompt bool
	// IsPartial says that the workload's latest work is not in the folder, so the save is not dated as a good one.
	IsPartial bool
	// IsResult is that of archive.UploadOptions.
	IsResult bool
	// OnRequests, if set, is told at once of the files that the ask has written to tell the job something. It must not block.
	OnRequests func(files []string)
}

// Receipt is what came of a save, beside its result.
type Receipt struct {
	// IsKept says that the folder is on the disk and, with an `upload`, the latest checkpoint.
	IsKept bool
	// ReplacedBy, if set, says which VM has taken over.
	ReplacedBy string
	// Sent is how many bytes were uploaded, in Elapsed.
	Sent    int64
	Elapsed time.Duration
	// WasAsked says that the ask went out, and WasAnswered that its evidence came.
	WasAsked, WasAnswered bool
}

func (m Manner) tellRequests(files []string) {
	if m.OnRequests != nil && len(files) > 0 {
		m.OnRequests(files)
	}
}

// save asks the workload to save, and gets `path` onto the disk and into the store.
func (s *Saver) save(ctx context.Context, turn *handlers.Turn, manner Manner) (receipt Receipt, err error) {
	if s.Path != "" && !turn.Unasked && !s.ask.Idle() {
		go openfiles.Look(time.Now()) // so that what the job opens for its answer is known to be new
	}
	if s.Upload != "" {
		err = s.saveAndUpload(ctx, turn, manner, &receipt)
	} else {
		err = s.saveLocally(ctx, turn, manner, &receipt)
	}
	return receipt, err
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
