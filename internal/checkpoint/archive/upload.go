package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"spot-agent/internal/store"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrEmpty    = errors.New("nothing to upload")
	ErrNoBucket = errors.New("the bucket does not exist")
	// ErrWrongPath spares the checkpoints that copies of the latest would push out.
	ErrWrongPath = errors.New("nothing in it has changed since it was restored from another path's checkpoint")

	// errOvertaken asks for another try, with a new ID.
	errOvertaken = errors.New("objects that this upload built on are no longer kept")
)

// UploadOptions describe one upload.
type UploadOptions struct {
	// Instance and Reason are stored with the checkpoint.
	Instance, Reason string
	// SavedElsewhere says that all the evidence of the save lies outside Path.
	SavedElsewhere bool
	// Progress, if set, is called several times a second, and never after Upload returns.
	Progress func(UploadResult)
}

// UploadResult says how far an upload came. It is meaningful after an error too.
type UploadResult struct {
	Checkpoint
	// Sent, Reused and Left are bytes, and add up to Checkpoint.Bytes. Reused
	// ones were in the bucket already.
	Sent, Reused, Left int64
	// InFlight is the part of Left that has gone out, unconfirmed.
	InFlight int64
	Elapsed  time.Duration
	// Skipped counts sockets, pipes and devices.
	Skipped int
	// Fault is the last one that was retried.
	Fault error
	// Warning is a failure that left the checkpoint whole.
	Warning error
}

// upload is one try at a checkpoint.
type upload struct {
	*Archive
	remote remote
	tree   *tree
	opts   UploadOptions
	state  state

	id    string
	base  string // the checkpoint whose objects are reused
	aside bool
	*meter
}

// Upload makes a checkpoint of Path. Whatever goes wrong, the checkpoints in
// the bucket stay as they were. What it sent before it failed or was cancelled
// is reused by the next Upload.
func (a *Archive) Upload(ctx context.Context, opts UploadOptions) (result UploadResult, err error) {
	began := time.Now()
	defer func() { result.Elapsed = time.Since(began) }()
	select {
	case a.uploading <- struct{}{}:
		defer func() { <-a.uploading }()
	case <-ctx.Done():
		return result, ctx.Err()
	}

	t, err := a.scanWork(ctx)
	if err != nil {
		return result, err
	}
	defer t.close()
	result.Files, result.Bytes = measure(t.entries)
	result.Left, result.Skipped = result.Bytes, len(t.skipped)
	r, err := a.connect()
	if err != nil {
		return result, err
	}

	m := &meter{scanned: result, began: began, fault: &a.fault}
	defer m.report(opts.Progress)()
	for {
		m.stored.Store(0)
		u := &upload{Archive: a, remote: r, tree: t, opts: opts, meter: m}
		u.state, _ = a.adopt(ctx, a.loadState())
		checkpoint, err := u.run(ctx)
		if errors.Is(err, errOvertaken) {
			continue
		}
		if result = m.read(); err != nil {
			return result, err
		}
		result.Checkpoint, result.Warning = checkpoint, u.remember()
		return result, nil
	}
}

// scanWork scans Path, and refuses what must not become a checkpoint.
func (a *Archive) scanWork(ctx context.Context) (*tree, error) {
	t, err := scan(ctx, a.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s does not exist", ErrEmpty, a.Path)
	} else if err != nil {
		return nil, err
	}
	if files, _ := measure(t.entries); t.halfSwap {
		err = fmt.Errorf("a restore of %s was cut short: run spot-agent restore again", a.Path)
	} else if files == 0 {
		err = fmt.Errorf("%w: %s holds no files", ErrEmpty, a.Path)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// isWrongPath reports whether the workload evidently saves somewhere else. It goes by
// stamps, since a file that is rewritten with the same bytes is a save too.
func (u *upload) isWrongPath(ctx context.Context, latest string) bool {
	if !u.opts.SavedElsewhere || latest != u.state.Checkpoint || !bytes.Equal(packStamps(u.tree.entries), u.state.Stamps) {
		return false
	}
	ix, err := u.remote.readIndex(ctx, latest)
	return err == nil && u.otherSource(ix) != ""
}

func (u *upload) run(ctx context.Context) (Checkpoint, error) {
	m, err := u.remote.readHistory(ctx)
	if err != nil {
		return Checkpoint{}, err
	}
	if line := m.line(); len(line) > 0 && u.isWrongPath(ctx, line[0].ID) {
		return Checkpoint{}, ErrWrongPath
	}
	// A clock that runs behind another VM's must not make the upload abandoned at birth.
	began := time.Now()
	if began.Before(m.AbandonedBefore) {
		began = m.AbandonedBefore.Add(time.Second)
	}
	u.id, u.aside = newID(began), u.mustSetAside(m)
	if !u.aside && len(m.line()) > 0 {
		u.carried.continues = true
	}
	u.carried.begin(u.id, m, u.tree.entries)

	u.tree.awaitTick()
	if err := u.storeFiles(ctx, m); err != nil {
		return Checkpoint{}, err
	}
	if err := u.tree.checkAll(ctx); err != nil {
		return Checkpoint{}, err
	}
	ix := &index{Source: u.Path, entries: u.tree.entries, Checkpoint: Checkpoint{
		ID: u.id, Created: u.tree.taken.UTC(), Instance: u.opts.Instance, Reason: u.opts.Reason, Aside: u.aside,
	}}
	ix.Files, ix.Bytes = measure(ix.entries)
	if err := u.remote.writeIndex(ctx, ix); err != nil {
		return Checkpoint{}, err
	}
	return ix.Checkpoint, u.commit(ctx, m, ix.Checkpoint)
}

func (u *upload) mustSetAside(m *manifest) bool {
	line := m.line()
	if !u.MustRestore || len(line) == 0 || u.carried.made(line[0].ID) {
		return false
	}
	return u.state.isBehind(line[0].ID) || !u.carried.continues && !u.continues(u.state, u.tree.entries)
}

// commit adds c to the manifest, on top of whatever other VMs add meanwhile.
func (u *upload) commit(ctx context.Context, m *manifest, c Checkpoint) error {
	for {
		u.carried.unanswered, u.carried.generation = u.id, m.generation
		err := u.remote.writeManifest(ctx, m.with(c, u.Keep, u.carried.uploads))
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		if m, err = u.remote.readManifest(ctx); err != nil {
			return err
		}
		if m.keeps(u.id) { // the write succeeded, and only its reply was lost
			return nil
		}
		if u.base != "" && !m.keeps(u.base) || u.carried.endangered(m) || u.mustSetAside(m) != u.aside {
			return errOvertaken
		}
	}
}

// remember records a commit on this VM.
func (u *upload) remember() error {
	u.carried = carryOver{continues: !u.aside, committed: u.id}
	next := state{Instance: u.state.Instance, Checkpoint: u.id, Stamps: packStamps(u.tree.entries)}
	if !u.aside {
		next.ContinuedOn = u.filesystem(u.Path)
	}
	return u.saveState(next)
}
