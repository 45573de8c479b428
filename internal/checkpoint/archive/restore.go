package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/repo"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

const (
	// maxDamaged is how many checkpoints a restore falls back past.
	maxDamaged = 16
	// maxOvertaken is how often it starts on a newer one because its own was pruned.
	// It keeps what it has fetched, so it catches up with all but the fastest VM.
	maxOvertaken = 8
)

// Restore makes Path equal to the newest checkpoint that is whole. Path changes
// only once every byte has been verified, and nothing is deleted that no checkpoint holds.
func (a *Archive) Restore(ctx context.Context, opts RestoreOptions) (RestoreResult, error) {
	began := time.Now()
	r := &restore{Archive: a, RestoreOptions: opts, exclude: a.excluder(), damaged: map[string]bool{}}
	if len(opts.Only) > 0 {
		r.exclude = func(string, bool) bool { return true } // until the index says which files matter
	}
	defer r.close()
	err := r.run(ctx)
	r.result.Elapsed = time.Since(began)
	return r.result, err
}

type restore struct {
	*Archive
	RestoreOptions
	result RestoreResult

	place   *place // nil while Path has no parent
	stage   *stage // nil until something is fetched
	exclude tree.Excluder
	local   *tree.Tree // nil if Path does not exist
	state   state
	// scanned, if set, is what Path will be once the stage is moved there.
	scanned *tree.Tree

	repo repo.Repo
	head *repo.Head
	// checkpoint is the one in hand, and index what Path is to become.
	checkpoint Checkpoint
	index      *index.Index
	damaged    map[string]bool
	// leftovers is what Path has that is known to be unfinished, and lost what it lacks of the save before.
	leftovers subtrees
	lost      map[string]bool
	// hollowed has the families of the files that a power cut has emptied, if nothing else shows which files are saves.
	hollowed map[string]bool
	// lastUploaded is the checkpoint that Path matched before, if that is kept.
	lastUploaded Checkpoint
}

func (r *restore) run(ctx context.Context) (err error) {
	if err := r.open(ctx); err != nil {
		return err
	}
	if r.state = r.recall(r.local); r.KeepLocal {
		return r.keepLocal(ctx)
	}
	// If this restore fails, what is begun in place of the work must not become the latest. Nor
	// does an earlier restore count any more.
	if !r.local.HasFiles() {
		r.state.forgetWork()
	}
	if r.Checkpoint == "" && !r.state.Pinned {
		r.state.dropClaim()
	}
	r.noteState()
	if r.repo, r.head, err = r.openHead(ctx); err != nil {
		return err
	}
	if r.head.Damage != nil {
		r.result.Damage = append(r.result.Damage, fmt.Errorf("%s: %w", format.ManifestName, r.head.Damage))
	}
	// The store has answered, so the metadata server should be up too.
	r.state = r.adopt(ctx, r.state)
	r.lastUploaded = *cmp.Or(r.head.Find(r.state.Checkpoint), &Checkpoint{})
	if mount := r.lostMount(&r.state, r.local); mount != "" && !r.Force && r.head.Latest() != nil {
		return fmt.Errorf("the disk that was mounted at %s %w", mount, ErrLostMount)
	}
	if r.state.Pinned && r.Checkpoint == "" && !r.pinHolds() {
		if latest := r.head.Latest(); r.state.Rollback != "" && !r.Force && latest != nil && latest.Writer != r.state.Writer {
			r.warn("the rollback to checkpoint %s no longer holds, because %s has restored and saved since", r.state.Rollback, writerOf(latest))
		}
		r.state.dropClaim()
		r.noteState()
	}
	if r.state.Pinned && r.Checkpoint == "" && r.head.Find(r.state.Rollback) == nil && !r.local.HalfSwap {
		r.result.Outcome = KeptLocal
		return r.keepWithoutCheckpoint(ctx)
	}
	return r.tryCheckpoints(ctx)
}

// pinHolds reports whether a person's choice still stands in place of the latest checkpoint.
func (r *restore) pinHolds() bool {
	s, latest := &r.state, r.head.Latest()
	canBeHad := r.local.HasFiles() && s.Writer != "" && len(r.replacedMounts(s, r.local)) == 0 || r.head.Find(s.Rollback) != nil
	return !r.Force && canBeHad && latest != nil && latest.Writer != s.Writer && s.Claim != nil && r.head.Yields(*s.Claim)
}

// noteState does not fail the restore: the work matters more than the note.
func (r *restore) noteState() {
	r.result.Warnings = slices.DeleteFunc(r.result.Warnings, func(warning string) bool { return strings.HasPrefix(warning, stateWarning) })
	if err := r.saveState(&r.state); err != nil {
		r.warn("%s: %v", stateWarning, err)
	}
}

const stateWarning = "this VM could not note the restore"

func (r *restore) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(r.result.Warnings, warning) {
		r.result.Warnings = append(r.result.Warnings, warning)
	}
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
	if r.local, err = r.scanIfPresent(ctx); err != nil {
		return err
	}
	return r.claimMounts(ctx)
}

func (r *restore) close() {
	r.discardStage()
	if r.local != nil {
		r.local.Close()
	}
	if r.place != nil {
		r.place.close()
	}
}

func (r *restore) scanIfPresent(ctx context.Context) (*tree.Tree, error) {
	t, err := tree.ScanIn(ctx, r.place.parent, r.place.name, r.exclude)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil && !t.HalfSwap {
		_, t.HalfSwap = r.place.markerBeside().lstat()
	}
	return t, err
}

func (r *restore) keepLocal(ctx context.Context) error {
	if r.place != nil {
		if err := r.place.unmark(); err != nil {
			return err
		}
	}
	s := r.adopt(ctx, r.state)
	s.Claim, s.Pinned, s.Rollback = &manifest.Claim{Unseen: true, At: time.Now().UTC()}, true, ""
	s.Writer, s.Wrote, s.Continued, s.Mounts, s.Filled = format.NewToken(), time.Time{}, true, nil, nil
	if err := r.saveState(&s); errors.Is(err, errOnlySpare) {
		r.warn("%s: %v", stateWarning, err)
	} else if err != nil {
		return err
	}
	r.result.Outcome = KeptLocal
	return nil
}

func (r *restore) tryCheckpoints(ctx context.Context) (err error) {
	for overtaken := 0; ; {
		c := r.choose()
		switch {
		case c == nil && len(r.result.Damage) > 0, len(r.damaged) == maxDamaged:
			return errors.New("no whole checkpoint to restore")
		case c == nil && r.Checkpoint != "":
			return fmt.Errorf("%s keeps no checkpoint %q", r.Location, r.Checkpoint)
		case c == nil:
			r.result.Outcome = NothingSaved
			r.claim()
			return r.keepWithoutCheckpoint(ctx)
		}
		r.checkpoint, r.result.Checkpoint = *c, *c
		outcome, failure := r.bringBack(ctx)
		if !format.IsDamage(failure) {
			if r.result.Outcome = outcome; c.MayMix && failure == nil && outcome != KeptLocal {
				r.warn("the checkpoint may mix two saves: `spot-agent restore --list` shows the last whole one")
			}
			return failure
		}
		// What looks like damage may be another VM's pruning.
		if r.head, err = r.repo.ReadHead(ctx); err != nil {
			return err
		}
		if r.head.WithIndex(c.Index.ID) != nil {
			r.damaged[c.ID], r.result.Damage = true, append(r.result.Damage, fmt.Errorf("checkpoint %s: %w", c.ID, failure))
			r.suspectAll()
		} else if overtaken++; overtaken == maxOvertaken {
			return fmt.Errorf("%d checkpoints were pruned while they were being fetched: stop the VM that saves to %s, or raise its `keep`", overtaken, r.Location)
		}
	}
}

func (r *restore) suspectAll() {
	r.state.Suspect = nil
	for _, c := range r.head.Checkpoints {
		r.state.Suspect = append(r.state.Suspect, c.ID)
	}
	r.noteState()
}

// choose falls back through what the latest follows, and only then to other lines.
func (r *restore) choose() *Checkpoint {
	if wanted := cmp.Or(r.Checkpoint, r.state.Rollback); wanted != "" {
		if r.damaged[wanted] {
			return nil
		}
		return r.head.Find(wanted)
	}
	for _, c := range slices.Concat(r.head.Ancestry(), r.head.Checkpoints) {
		if !c.Aside && !r.damaged[c.ID] {
			return &c
		}
	}
	return nil
}

// claim notes that this VM has restored, and so takes over with its first commit.
func (r *restore) claim() {
	s, latest := &r.state, r.head.Latest()
	if r.Checkpoint != "" || !s.Pinned {
		s.dropClaim()
		s.Claim = new(r.head.Claim(time.Now()))
	}
	if r.Checkpoint != "" && (latest == nil || latest.ID != r.Checkpoint) {
		s.Pinned, s.Rollback = true, r.Checkpoint
	}
	s.Continued, s.Boot, r.result.RolledBack = true, r.bootID(), s.Rollback != ""
	r.noteState()
}

func (r *restore) bringBack(ctx context.Context) (_ Outcome, err error) {
	if r.index, err = r.repo.ReadIndex(ctx, r.checkpoint.Index); err != nil {
		return "", err
	}
	r.result.OtherSource, r.state.SavedWith = r.otherSource(&r.index.Header), r.index.SavedWith
	if err := r.fit(ctx); err != nil {
		return "", err
	}
	if r.local != nil && !r.local.HalfSwap && !r.Force {
		if outcome, err := r.keepOrRefuse(ctx); outcome != "" || err != nil {
			return outcome, err
		}
	}
	if err := r.replace(ctx); err != nil {
		return "", err
	}
	if slices.Contains(r.state.Suspect, r.checkpoint.ID) && r.result.Fetched == r.result.Bytes {
		r.state.trust(r.checkpoint.ID)
		r.noteState()
	}
	return Restored, nil
}

// makeParents gives the missing folders above Path to the checkpoint's owner, who is the job.
func (r *restore) makeParents(ctx context.Context, owner *index.Entry) error {
	parent, err := confine.MkdirAllFor(filepath.Dir(r.Path), 0o755, owner.UID, owner.GID)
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
func (r *restore) record(t *tree.Tree) {
	t.AwaitTick()
	s := &r.state
	if latest := r.head.Latest(); latest == nil || latest.ID != r.checkpoint.ID {
		s.Writer = "" // its later commits are no longer what Path follows
	}
	s.noteMatch(&r.checkpoint)
	s.Base, s.Stamps, s.Attributes, s.Worked = r.checkpoint.ID, t.Stamps(), t.Attributes(), false
	s.HeldBack, s.Followers, s.HalfSave = nil, nil, nil
	r.noteMounts(s, t)
	r.claim()
}
