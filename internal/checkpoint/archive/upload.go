package archive

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/live"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/scratch"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrEmpty = live.ErrEmpty
	// ErrWrongPath keeps an upload of the wrong folder from passing for a save.
	ErrWrongPath = errors.New("nothing in it has changed since it was restored from another path's checkpoint")
)

const (
	progressInterval = 50 * time.Millisecond
	// writerTimeout is all that a busy disk can delay a VM's first commit by.
	writerTimeout = 500 * time.Millisecond
)

// UploadOptions describe one upload.
type UploadOptions struct {
	live.Options
	// Instance and Reason are stored with the checkpoint.
	Instance, Reason string
	// SavedApart has the names that no longer belong in SavedWith. The others of the last checkpoint are added to that.
	SavedApart []string
	// IsResult says that the work is done. A VM that has restored before this commit then does not take over from it.
	IsResult bool
	// IsElsewhere, if set, reports whether all of this evidence of a save lies outside Path.
	IsElsewhere func(evidence []string) bool
	// Unsynced says that Path may not be on the disk yet, so the caller calls SaveState once it is.
	// After a power cut, the state must not vouch for files that the disk has lost.
	Unsynced bool
	// Progress, if set, is called several times a second, and never after Upload returns.
	Progress func(UploadResult)
	// OnInterim, if set, is told of each commit after which the upload goes on.
	OnInterim func(UploadResult)
}

// UploadResult says how far an upload came. It is meaningful after an error too.
type UploadResult struct {
	// Checkpoint has an ID once the store holds Path. An error after that is the export's.
	Checkpoint
	transfer.Progress
	live.Outcome
	// Unchanged says that Checkpoint was there before.
	Unchanged bool
	// Taken is when Path was as Checkpoint has it, and LastChange when a file of it was last written.
	Taken, LastChange time.Time
	// Setback is nil if Checkpoint is the latest.
	Setback *Setback
	// Exported counts the files that were written as plain objects.
	Exported int
	// NothingToExport says that the export's globs select no file.
	NothingToExport bool
	Elapsed         time.Duration
	// Skipped counts sockets, pipes and devices.
	Skipped int
	// State names what this VM has noted of the commit, for SaveStateOf.
	State int64
	// WaitsFor says what the upload is waiting for in Path, if anything.
	WaitsFor string
	// Fault is the last one that was retried.
	Fault error
	// Warning is a failure that left the checkpoint whole.
	Warning error
}

// upload is the live.Store of one call of Upload.
type upload struct {
	*Archive
	opts UploadOptions
	// life ends with the call.
	life context.Context
	// committedStamps are those of the last commit before this upload.
	committedStamps map[uint64]bool
	// state is as it was stored, until isRecalled.
	state      state
	isRecalled bool
	// awaitWriter returns once the state has its Writer on the disk, or has had its time.
	awaitWriter func()
	tries       int

	// tree is being committed, under id. stamps and attributes are the tree's.
	tree       *tree.Tree
	id         string
	stamps     tree.Stamps
	attributes uint64
	// copies is for the files that an export has to fetch from the store.
	copies *scratch.Budget

	gauge
	*try
}

// Upload makes a checkpoint of Path, as package live describes. Whatever goes wrong, the checkpoints
// in the store stay whole. What it sent before it failed or was cancelled is reused by the next Upload.
func (a *Archive) Upload(ctx context.Context, opts UploadOptions) (UploadResult, error) {
	u := &upload{Archive: a, opts: opts, life: ctx, gauge: gauge{began: time.Now(), fault: &a.fault}}
	select {
	case a.uploading <- struct{}{}:
		defer func() { <-a.uploading }()
	case <-ctx.Done():
		return u.read(), ctx.Err()
	}
	u.state = a.loadState()
	u.committedStamps = u.state.Stamps.Set()
	u.opts.Watch, u.opts.SavedWith = a.Watch, u.savedWith()
	defer u.report(opts.Progress)()
	defer u.endTry()
	err := live.Save(ctx, a.Path, a.excluder(), live.Marks{Failed: u.state.HeldBack, Requests: u.state.Requests, Followers: u.state.Followers, HalfSave: u.state.HalfSave}, u, u.opts.Options)
	return u.read(), err
}

// savedWith spares a new daemon or VM the saves that it would take to learn the files again.
func (u *upload) savedWith() []string {
	names := slices.Clone(u.opts.SavedWith)
	for _, name := range u.state.SavedWith {
		if u.Watch != "" && len(names) < index.MaxSavedWith && !slices.Contains(names, name) && !slices.Contains(u.opts.SavedApart, name) {
			names = append(names, name)
		}
	}
	return names
}

// IsCommitted goes by stamps, which a filesystem in memory does not keep up.
func (u *upload) IsCommitted(t *tree.Tree, e *index.Entry) bool {
	return u.committedStamps[e.Stamp] && !t.HidesWrites(e)
}

func (u *upload) Show(t *tree.Tree, awaited string) {
	u.update(func(r *UploadResult) {
		if r.WaitsFor = awaited; t != nil {
			r.Files, r.Bytes = index.Measure(t.Entries)
			r.Skipped = len(t.Skipped)
		}
		if u.try == nil {
			u.meter.StartOver(r.Bytes)
		}
	})
}

// checkFit refuses what must not become a checkpoint.
func (a *Archive) checkFit(t *tree.Tree) error {
	switch {
	case t == nil:
		return fmt.Errorf("%w: %s does not exist", ErrEmpty, a.Path)
	case t.HalfSwap:
		return a.cutShort()
	case t.HasFiles():
		return nil
	case len(t.HoldExcluded) > 0:
		return fmt.Errorf("%w: %s holds no files but those that `exclude` leaves out", ErrEmpty, a.Path)
	}
	return fmt.Errorf("%w: %s holds no files", ErrEmpty, a.Path)
}

func (a *Archive) cutShort() error {
	return fmt.Errorf("a restore of %s was cut short: run spot-agent restore again", a.Path)
}

// Remember writes the marks at once and by themselves, since they hold whether or not a commit follows.
func (u *upload) Remember(t *tree.Tree, marks live.Marks) {
	if len(marks.Failed)+len(marks.Requests)+len(marks.HalfSave)+len(u.state.HeldBack)+len(u.state.HalfSave) == 0 {
		return
	}
	u.recallState(t)
	heldBack, failed := slices.Clone(marks.Failed), marks.Failed.Set()
	for request := range slices.Chunk(marks.Requests, 8) {
		if !failed[binary.BigEndian.Uint64(request)] {
			heldBack = append(heldBack, request...)
		}
	}
	if sameStamps(heldBack, u.state.HeldBack) && sameStamps(marks.Requests, u.state.Requests) && sameStamps(marks.Followers, u.state.Followers) && sameStamps(marks.HalfSave, u.state.HalfSave) {
		return
	}
	u.savingState.Lock()
	stored := u.readState()
	note := func(s *state) {
		s.HeldBack, s.Requests, s.Followers, s.HalfSave = heldBack, marks.Requests, marks.Followers, marks.HalfSave
	}
	wasRestored := stored.Revision > u.state.Revision
	if note(&u.state); !wasRestored && stored.Writer != u.state.Writer && u.state.Stamps == nil {
		stored = u.state // it vouches for no file yet
	}
	note(&stored)
	unsaved := u.unsaved.Load()
	u.holdState(&stored)
	u.savingState.Unlock()
	if u.startSaving(u.life)(); wasRestored {
		return
	}
	// What has yet to be saved waits for the disk's sync, as it did.
	if u.state.Revision = stored.Revision; unsaved != nil {
		waiting := *unsaved
		note(&waiting)
		waiting.Revision = stored.Revision
		u.holdState(&waiting)
		u.state.Revision = waiting.Revision
	}
}

func sameStamps(a, b tree.Stamps) bool {
	known := a.Set()
	for stamp := range b.Set() {
		if !known[stamp] {
			return false
		}
	}
	return len(a) == len(b)
}

// recallState finds out, once, how much of the stored state holds of these files.
func (u *upload) recallState(t *tree.Tree) {
	if !u.isRecalled {
		u.state, u.isRecalled = u.adopt(u.life, u.recall(t)), true
		u.awaitWriter = u.ensureWriter(u.life)
	}
}

// ensureWriter puts a new Writer on the disk beside the upload. By that mark, the next boot
// knows a commit for its own even if the power went before the store's reply.
func (u *upload) ensureWriter(ctx context.Context) (await func()) {
	if u.state.Writer != "" {
		return func() {}
	}
	if u.state.Writer, u.state.Boot = format.NewToken(), u.bootID(); u.isBesideRestore() {
		return func() {}
	}
	u.holdState(&u.state)
	return u.startSaving(ctx)
}

// startSaving writes the state that is held. await returns once that is done, or has had its time.
func (u *upload) startSaving(ctx context.Context) (await func()) {
	saved, limit := make(chan struct{}), time.Now().Add(writerTimeout)
	go func() {
		defer close(saved)
		_ = u.SaveState() // it is tried again after the commit
	}()
	return func() { async.Await(ctx, saved, limit) }
}

// Commit makes the tree a checkpoint, and exports it.
func (u *upload) Commit(ctx context.Context, c live.Commit) error {
	u.tree, u.stamps, u.attributes, u.mayMix = c.Tree, c.Tree.Stamps(), c.Tree.Attributes(), c.MayMix
	if u.opts.IsElsewhere != nil && u.opts.IsElsewhere(c.Evidence) && u.isWrongPath() {
		return ErrWrongPath
	}
	ix := u.makeIndex()
	err := u.commit(ctx, ix, c.IsLast)
	if errors.Is(err, live.ErrOvertaken) {
		u.endTry()
	}
	if err != nil {
		return err
	}
	u.update(func(r *UploadResult) {
		r.Outcome, r.Taken, r.LastChange, r.WaitsFor, r.Exported = c.Outcome, c.Taken.UTC(), time.Unix(0, c.Tree.LastChange), "", 0
	})
	// To overwrite the note of a restore would make this a VM that has not restored, and stop its next boot.
	isLatest := u.read().Setback == nil
	if isLatest || !u.isBesideRestore() {
		u.holdState(&u.state)
	}
	if c.IsLast {
		u.meter.Finish()
	}
	if isLatest {
		err = u.export(ctx, ix)
	}
	if !u.opts.Unsynced {
		u.warn(u.SaveState())
	}
	if c.IsLast {
		return err
	}
	if u.opts.OnInterim != nil {
		interim := u.read()
		interim.State = u.state.Revision
		u.opts.OnInterim(interim)
	}
	u.update(func(r *UploadResult) {
		r.Checkpoint, r.Outcome = Checkpoint{Files: r.Files, Bytes: r.Bytes}, live.Outcome{}
	})
	return nil // the last commit exports again
}

// isUntouched goes by stamps, so it is false once a file is rewritten with the same bytes.
func (u *upload) isUntouched() bool { return bytes.Equal(u.stamps, u.state.Stamps) }

// isWrongPath reports whether the workload, which has saved outside Path, evidently never saves in it.
func (u *upload) isWrongPath() bool {
	latest := u.head.Latest()
	return latest != nil && latest.ID == u.state.Checkpoint && u.isUntouched() && u.otherSource(&u.baseHeader) != ""
}

func (a *Archive) otherSource(h *index.Header) string {
	if h.Source == a.Path {
		return ""
	}
	return h.Source
}
