package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
)

// RestoreOptions adjust a restore. The zero value brings back the latest.
type RestoreOptions struct {
	// Checkpoint names the one to restore. There is then no fallback.
	Checkpoint string
	// Force moves aside newer work and unrelated files too.
	Force bool
	// KeepLocal fetches nothing, and declares that the local work continues the
	// bucket's, so that its next upload becomes the latest.
	KeepLocal bool
	// Progress is called from many goroutines as bytes arrive.
	Progress func(done, total int64)
}

// Outcome says what a restore did.
type Outcome string

// The outcomes of a restore that succeeded.
const (
	Restored     Outcome = "restored"
	NothingSaved Outcome = "nothing_saved"
	UpToDate     Outcome = "up_to_date"
	KeptLocal    Outcome = "kept_local"
)

// RestoreResult describes a restore. Damage and what was moved aside are meaningful
// after an error too.
type RestoreResult struct {
	Outcome    Outcome
	Checkpoint Checkpoint
	// Fetched counts the bytes that Path did not have already.
	Fetched int64
	// Missing counts the files of Checkpoint that a Path which was kept does not have.
	Missing int
	// OtherSource is the path that Checkpoint was uploaded from, if that is not Path.
	// It is meaningful after an error too.
	OtherSource string
	// Damage lists what was passed over on the way to Checkpoint.
	Damage     []error
	MovedAside *MovedAside
	// EarlierAside lists the folders that earlier restores left, even one that was cut.
	EarlierAside []string
	Elapsed      time.Duration
}

// ErrNewerLocal means that Path holds newer work that does not come from the checkpoint.
var ErrNewerLocal = errors.New("newer local work")

// Restore makes Path equal to the newest checkpoint that is whole. Path changes
// only once every byte has been verified, and nothing is deleted that no checkpoint holds.
func (a *Archive) Restore(ctx context.Context, opts RestoreOptions) (RestoreResult, error) {
	began := time.Now()
	r := &restore{Archive: a, RestoreOptions: opts, tried: map[string]bool{}}
	defer r.close()
	err := r.run(ctx)
	r.result.Elapsed = time.Since(began)
	return r.result, err
}

type restore struct {
	*Archive
	RestoreOptions
	result RestoreResult

	place    *place // nil while Path has no parent
	local    *tree  // nil if Path does not exist
	state    state
	instance event.Instance

	remote   remote
	manifest *manifest
	// index is the checkpoint in hand. tried has it, and the damaged ones after it.
	index *index
	tried map[string]bool
}

func (r *restore) run(ctx context.Context) (err error) {
	if err := r.open(ctx); err != nil {
		return err
	}
	r.state = r.loadState()
	if r.KeepLocal {
		return r.keepLocal(ctx)
	}
	if r.local == nil || len(r.local.entries) == 1 && r.local.entries[0].Kind == kindFolder {
		// The work is gone. If this restore fails, what is begun in its place must not become the latest.
		r.state = state{}
	}
	r.state.RestorePending = r.state.RestorePending || r.Checkpoint == ""
	if err := r.saveState(r.state); err != nil {
		return err
	}
	if r.remote, r.manifest, err = r.openHistory(ctx); err != nil {
		return err
	}
	if r.manifest.damage != nil {
		r.result.Damage = append(r.result.Damage, fmt.Errorf("%s: %w", manifestName, r.manifest.damage))
	}
	// The bucket has answered, so the metadata server should be up too.
	r.state, r.instance = r.adopt(ctx, r.state)
	return r.tryCheckpoints(ctx)
}

// open locks and scans Path, if it has a parent.
func (r *restore) open(ctx context.Context) (err error) {
	if r.place, err = r.findPlace(); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := r.place.claim(ctx); err != nil {
		return err
	}
	r.result.EarlierAside = r.place.asideFolders()
	r.local, err = r.scanIfPresent(ctx)
	return err
}

func (r *restore) close() {
	if r.local != nil {
		r.local.close()
	}
	if r.place != nil {
		r.place.close()
	}
}

func (r *restore) scanIfPresent(ctx context.Context) (*tree, error) {
	t, err := scanIn(ctx, r.place.parent, r.place.name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return t, err
}

func (r *restore) keepLocal(ctx context.Context) error {
	if r.local != nil && r.local.halfSwap {
		if err := r.place.unmark(); err != nil {
			return err
		}
	}
	r.state, r.instance = r.adopt(ctx, r.state)
	r.state.Instance, r.result.Outcome = r.instance, KeptLocal
	return r.markContinued()
}

func (r *restore) tryCheckpoints(ctx context.Context) error {
	for {
		c, found := r.choose()
		switch {
		case !found && len(r.result.Damage) > 0:
			return errors.New("no whole checkpoint to restore")
		case !found && r.Checkpoint != "":
			return fmt.Errorf("%s keeps no checkpoint %q", r.Location, r.Checkpoint)
		case !found:
			r.result.Outcome = NothingSaved
			return r.markContinued()
		}
		r.tried[c.ID] = true
		outcome, err := r.bringBack(ctx, c)
		if !isDamage(err) {
			r.result.Outcome, r.result.Checkpoint = outcome, c
			return err
		}
		r.result.Damage = append(r.result.Damage, fmt.Errorf("checkpoint %s: %w", c.ID, err))
		// What looks like damage may be another VM's pruning.
		if r.manifest, err = r.remote.readHistory(ctx); err != nil {
			return err
		}
	}
}

func (r *restore) choose() (Checkpoint, bool) {
	for _, c := range r.manifest.Checkpoints {
		if !r.tried[c.ID] && (c.ID == r.Checkpoint || r.Checkpoint == "" && !c.Aside) {
			return c, true
		}
	}
	return Checkpoint{}, false
}

func (r *restore) markContinued() error {
	r.state.ContinuedOn, r.state.RestorePending = r.filesystem(r.Path), false
	return r.saveState(r.state)
}

func (r *restore) bringBack(ctx context.Context, c Checkpoint) (_ Outcome, err error) {
	if r.index, err = r.remote.readIndex(ctx, c.ID); err != nil {
		return "", err
	}
	r.result.OtherSource = r.otherSource(r.index)
	if r.place == nil {
		if err := r.makeParents(ctx); err != nil {
			return "", err
		}
	}
	if r.local != nil && !r.local.halfSwap && !r.Force {
		descends := r.tried[r.state.Checkpoint] && r.continues(r.state, r.local.entries)
		switch diff, err := r.compare(ctx, r.index, descends); {
		case err != nil:
			return "", err
		case diff.identical:
			return UpToDate, r.record(r.local)
		case diff.newer != "" && descends && r.Checkpoint == "":
			if missing := r.missing(); !r.lostSave(missing) {
				r.result.Missing = len(missing)
				return KeptLocal, r.markContinued()
			}
			// As with an empty Path: if this restore fails, what is begun there must not become the latest.
			if err := r.saveState(state{RestorePending: true}); err != nil {
				return "", err
			}
		case diff.newer != "" && !r.state.inherited: // what came with an image is no work of this VM's
			return "", fmt.Errorf("%w: %q in %s is newer than checkpoint %s", ErrNewerLocal, diff.newer, r.Path, c.ID)
		}
	}
	if err := r.replace(ctx); err != nil {
		return "", err
	}
	return Restored, nil
}

func (a *Archive) otherSource(ix *index) string {
	if ix.Source == a.Path {
		return ""
	}
	return ix.Source
}

// makeParents gives the missing folders above Path to the checkpoint's owner, who is the job.
func (r *restore) makeParents(ctx context.Context) error {
	top := &r.index.entries[0]
	parent, err := confine.MkdirAllFor(filepath.Dir(r.Path), 0o755, top.UID, top.GID)
	if err != nil {
		return err
	}
	_ = parent.Close()
	if err := r.open(ctx); err != nil || r.place != nil {
		return err
	}
	return fmt.Errorf("%s was removed during the restore", filepath.Dir(r.Path))
}

// record notes that t matches the checkpoint in hand.
func (r *restore) record(t *tree) error {
	t.awaitTick()
	return r.saveState(state{Instance: r.instance, Checkpoint: r.index.ID, Stamps: packStamps(t.entries), ContinuedOn: r.filesystem(r.Path)})
}
