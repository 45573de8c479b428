// Package checkpoint gets a workload's work onto the disk and off the VM. One Saver
// does that for events and for the timer.
package checkpoint

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"spot-agent/handlers"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/fsutil/ignore"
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

// Save asks the workload to save, waits for its evidence, and then syncs and uploads.
func (s *Saver) Save(ctx context.Context, turn *handlers.Turn) error {
	saved, verdict := handlers.Evidence{}, error(nil)
	if !turn.Unasked {
		saved, verdict = s.ask.Save(ctx, turn, handlers.SaveOptions{Usual: s.usualCommandTime(turn), Folder: string(s.Path)})
		s.coverWholeSaves(turn, saved.Files) // the answer needs no run of its own
	}
	if verdict != nil && !errors.Is(verdict, handlers.ErrUnconfirmed) {
		_ = durable.Trees(saved.Files...) // what other targets have saved
		return verdict
	}
	if s.Upload != "" && verdict == nil {
		return s.syncAndUpload(ctx, turn, saved.Files)
	}
	if err := s.sync(turn, saved, verdict == nil); err != nil {
		return err
	}
	if s.Upload != "" {
		return notUploaded(verdict)
	}
	if verdict == nil && s.SavesByItself() {
		s.NoteGood(turn.StateDir, turn.Instance(), turn.Log, time.Now(), time.Time{})
	}
	return verdict
}

func (s *Saver) sync(turn *handlers.Turn, saved handlers.Evidence, confirmed bool) error {
	files := saved.Files
	if s.Path != "" {
		files = append(files, string(s.Path))
	}
	if len(files) == 0 || !confirmed && confine.IsAbsent(confine.LookUp(string(s.Path))) {
		return nil
	}
	turn.Progress("still syncing %s to disk", files[len(files)-1])
	if err := durable.Trees(files...); err != nil {
		return err
	}
	if saved.Detail == "" {
		turn.Progress("%s is on disk", files[0])
	} else {
		turn.Progress("%s and synced", saved.Detail)
	}
	return nil
}
