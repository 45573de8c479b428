package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/repo"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrEmpty = errors.New("nothing to upload")
	// ErrWrongPath keeps an upload of the wrong folder from passing for a save.
	ErrWrongPath = errors.New("nothing in it has changed since it was restored from another path's checkpoint")

	// errOvertaken asks for another try, with a new ID.
	errOvertaken = errors.New("objects that this upload built on are no longer kept")
)

const (
	progressInterval = 50 * time.Millisecond
	// triesWithReuse is how often an upload lets other VMs prune what it builds on. Then it sends everything.
	triesWithReuse = 3
	// writerTimeout is all that a busy disk can delay a VM's first commit by.
	writerTimeout = 500 * time.Millisecond
)

// UploadOptions describe one upload.
type UploadOptions struct {
	// Instance and Reason are stored with the checkpoint.
	Instance, Reason string
	// SavedElsewhere says that all the evidence of the save lies outside Path.
	SavedElsewhere bool
	// Unsynced says that Path may not be on the disk yet, so the caller calls SaveState once it is.
	// After a power cut, the state must not vouch for files that the disk has lost.
	Unsynced bool
	// Progress, if set, is called several times a second, and never after Upload returns.
	Progress func(UploadResult)
}

// UploadResult says how far an upload came. It is meaningful after an error too.
type UploadResult struct {
	// Checkpoint has an ID once the store holds Path. An error after that is the export's.
	Checkpoint
	transfer.Progress
	// Unchanged says that Checkpoint was there before.
	Unchanged bool
	// Taken is when Path was as Checkpoint has it.
	Taken time.Time
	// Setback is nil if Checkpoint is the latest.
	Setback *Setback
	// Exported counts the files that were written as plain objects.
	Exported int
	// NothingToExport says that the export's globs select no file.
	NothingToExport bool
	Elapsed         time.Duration
	// Skipped counts sockets, pipes and devices.
	Skipped int
	// Fault is the last one that was retried.
	Fault error
	// Warning is a failure that left the checkpoint whole.
	Warning error
}

// upload makes one checkpoint, in one try or several.
type upload struct {
	*Archive
	opts  UploadOptions
	tree  *tree.Tree
	state state
	// stamps and attributes are the tree's.
	stamps     tree.Stamps
	attributes uint64
	// awaitWriter returns once the state has its Writer on the disk, or has had its time.
	awaitWriter func()

	gauge
	try
}

// try is what starts anew when an upload is overtaken.
type try struct {
	repo repo.Repo
	head *repo.Head
	id   string
	// base is the checkpoint whose index was read, if any, and baseHeader that index's.
	base       Checkpoint
	baseHeader index.Header
	stock      *transfer.Stock
	// isRepair says that packs of the stock were found lost.
	isRepair bool
}

// Upload makes a checkpoint of Path. Whatever goes wrong, the checkpoints in
// the store stay as they were. What it sent before it failed or was cancelled
// is reused by the next Upload.
func (a *Archive) Upload(ctx context.Context, opts UploadOptions) (UploadResult, error) {
	u := &upload{Archive: a, opts: opts, gauge: gauge{began: time.Now(), fault: &a.fault}}
	select {
	case a.uploading <- struct{}{}:
		defer func() { <-a.uploading }()
	case <-ctx.Done():
		return u.read(), ctx.Err()
	}
	var err error
	if u.tree, err = a.scanWork(ctx); err != nil {
		return u.read(), err
	}
	defer u.tree.Close()
	u.update(func(r *UploadResult) {
		r.Files, r.Bytes = index.Measure(u.tree.Entries)
		r.Taken, r.Skipped = u.tree.Taken.UTC(), len(u.tree.Skipped)
	})
	defer u.report(opts.Progress)()
	err = u.run(ctx)
	return u.read(), err
}

// scanWork scans Path, and refuses what must not become a checkpoint.
func (a *Archive) scanWork(ctx context.Context) (*tree.Tree, error) {
	t, err := tree.Scan(ctx, a.Path, a.excluder())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s does not exist", ErrEmpty, a.Path)
	} else if err != nil {
		return nil, err
	}
	switch {
	case t.HalfSwap:
		err = a.cutShort()
	case t.HasFiles():
		return t, nil
	case len(t.HoldExcluded) > 0:
		err = fmt.Errorf("%w: %s holds no files but those that `exclude` leaves out", ErrEmpty, a.Path)
	default:
		err = fmt.Errorf("%w: %s holds no files", ErrEmpty, a.Path)
	}
	t.Close()
	return nil, err
}

func (a *Archive) cutShort() error {
	return fmt.Errorf("a restore of %s was cut short: run spot-agent restore again", a.Path)
}

func (u *upload) run(ctx context.Context) error {
	u.stamps, u.attributes = u.tree.Stamps(), u.tree.Attributes()
	u.state = u.adopt(ctx, u.recall(u.tree))
	u.awaitWriter = u.ensureWriter(ctx)
	err := errOvertaken
	for tries := 0; errors.Is(err, errOvertaken); tries++ {
		err = u.attempt(ctx, tries < triesWithReuse)
	}
	if err != nil {
		return err
	}
	u.holdState(&u.state)
	if u.read().Setback == nil {
		err = u.export(ctx)
	}
	if !u.opts.Unsynced {
		u.warn(u.SaveState())
	}
	return err
}

// ensureWriter puts a new Writer on the disk beside the upload. By that mark, the next boot
// knows a commit for its own even if the power went before the store's reply.
func (u *upload) ensureWriter(ctx context.Context) (await func()) {
	if u.state.Writer != "" {
		return func() {}
	}
	u.state.Writer, u.state.Boot = format.NewToken(), u.bootID()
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

func (u *upload) attempt(ctx context.Context, mayReuse bool) (err error) {
	u.try = try{}
	u.meter.StartOver()
	if u.repo, u.head, err = u.openHead(ctx); err != nil {
		return err
	}
	u.state.catchUp(u.head.Manifest)
	u.id = u.head.NewID(time.Now())
	u.carried.Begin(u.id, u.tree, u.head.MayDelete)
	u.tree.AwaitTick()
	unsent, err := u.reuse(ctx, mayReuse)
	if err != nil {
		return err
	}
	if u.isWrongPath() {
		return ErrWrongPath
	}
	ix, err := u.storeFiles(ctx, unsent, mayReuse)
	if err != nil {
		return err
	}
	if err := u.tree.CheckAll(ctx); err != nil {
		return err
	}
	return u.commit(ctx, ix)
}

// isUntouched goes by stamps, so it is false once a file is rewritten with the same bytes.
func (u *upload) isUntouched() bool { return bytes.Equal(u.stamps, u.state.Stamps) }

// isWrongPath reports whether the workload evidently saves somewhere else.
func (u *upload) isWrongPath() bool {
	latest := u.head.Latest()
	return u.opts.SavedElsewhere && latest != nil && latest.ID == u.state.Checkpoint && u.isUntouched() && u.otherSource(&u.baseHeader) != ""
}

func (a *Archive) otherSource(h *index.Header) string {
	if h.Source == a.Path {
		return ""
	}
	return h.Source
}
