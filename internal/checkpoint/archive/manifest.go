package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/store"
)

// formatVersion is the version of the manifest, the index and the state file.
const formatVersion = 1

const (
	maxManifestSize = 1 << 20
	// maxRetired keeps the manifest small. The objects of an upload that falls
	// off the list are pruned by age instead.
	maxRetired = 64
)

var (
	errDamaged = errors.New("damaged")
	errTooNew  = errors.New("written by a newer spot-agent")
)

// Checkpoint describes one complete upload.
type Checkpoint struct {
	ID       string    `json:"id"`
	Created  time.Time `json:"created"`
	Instance string    `json:"instance,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Files    int       `json:"files"`
	Bytes    int64     `json:"bytes"`
	// Aside marks an upload from a VM that had not restored. It is never the
	// latest, and is restored only by name.
	Aside bool `json:"aside,omitempty"`
}

// manifest is the one object that changes.
type manifest struct {
	Version int `json:"version"`
	// Checkpoints are in the order of their commits, newest first.
	Checkpoints []Checkpoint `json:"checkpoints"`
	// Retired lists uploads that will add nothing: checkpoints that were
	// dropped, and uploads that their own VM gave up.
	Retired []string `json:"retired,omitempty"`
	// Uploads that began before AbandonedBefore may no longer commit.
	AbandonedBefore time.Time `json:"abandoned_before,omitzero"`

	generation int64 // 0 if the bucket has no manifest
	damage     error // why Checkpoints had to be rebuilt from the indexes
}

func (m *manifest) encode() ([]byte, error) {
	m.Version = formatVersion
	data, err := json.MarshalIndent(m, "", "  ")
	return append(data, '\n'), err
}

func decodeManifest(data []byte) (*manifest, error) {
	var m manifest
	err := json.Unmarshal(data, &m) // fills in what it can, so the version comes first
	if err := checkVersion(m.Version, err); err != nil {
		return nil, err
	}
	for _, c := range m.Checkpoints {
		if _, ok := idTime(c.ID); !ok {
			return nil, fmt.Errorf("%w: %q is not a checkpoint ID", errDamaged, c.ID)
		}
	}
	return &m, nil
}

// checkVersion tells a later format, which must be left alone, from damage.
func checkVersion(version int, decodeErr error) error {
	switch {
	case version > formatVersion:
		return fmt.Errorf("%w (format %d; this one reads up to %d)", errTooNew, version, formatVersion)
	case decodeErr != nil:
		return fmt.Errorf("%w: %w", errDamaged, decodeErr)
	case version < 1:
		return fmt.Errorf("%w: no format version", errDamaged)
	}
	return nil
}

func isDamage(err error) bool {
	return errors.Is(err, errDamaged) || errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrNotFound)
}

// line returns the checkpoints that are or were the latest, newest first.
func (m *manifest) line() []Checkpoint {
	return slices.DeleteFunc(slices.Clone(m.Checkpoints), func(c Checkpoint) bool { return c.Aside })
}

func (m *manifest) keeps(id string) bool {
	return slices.ContainsFunc(m.Checkpoints, func(c Checkpoint) bool { return c.ID == id })
}

// mayDelete reports whether an upload's objects may go, save those that a kept
// checkpoint needs. Uploads keep the other half of the bargain: they commit only
// objects that a kept checkpoint needs or that this says must stay, and the
// commit fails if the manifest changed since they asked.
func (m *manifest) mayDelete(id string) bool {
	began, _ := idTime(id)
	return began.Before(m.AbandonedBefore) || m.keeps(id) || slices.Contains(m.Retired, id)
}

// with returns the manifest that follows m when c is committed. Checkpoints set
// aside are counted apart, so that they never push out one that can be restored.
func (m *manifest) with(c Checkpoint, keep int, givenUp []string) *manifest {
	next := &manifest{AbandonedBefore: m.AbandonedBefore, generation: m.generation}
	count := map[bool]int{}
	for _, c := range slices.Concat([]Checkpoint{c}, m.Checkpoints) {
		if count[c.Aside]++; count[c.Aside] <= keep {
			next.Checkpoints = append(next.Checkpoints, c)
		} else {
			next.Retired = append(next.Retired, c.ID)
		}
	}
	for _, id := range givenUp {
		if id != c.ID && !m.mayDelete(id) {
			next.Retired = append(next.Retired, id)
		}
	}
	next.Retired = append(next.Retired, m.Retired...)
	next.Retired = next.Retired[:min(len(next.Retired), maxRetired)]
	return next
}

// readManifest returns an empty manifest if there is none, and rebuilds one
// that is damaged.
func (r remote) readManifest(ctx context.Context) (*manifest, error) {
	data, generation, err := r.Read(ctx, manifestName, maxManifestSize)
	if errors.Is(err, store.ErrNotFound) {
		return &manifest{}, nil
	}
	var m *manifest
	if err == nil {
		m, err = decodeManifest(data)
	}
	if isDamage(err) {
		m, err = r.rebuildManifest(ctx, err)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", manifestName, err)
	}
	m.generation = generation
	return m, nil
}

func (r remote) writeManifest(ctx context.Context, m *manifest) error {
	data, err := m.encode()
	if err == nil {
		err = r.Replace(ctx, manifestName, data, m.generation)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", manifestName, err)
	}
	return nil
}

// rebuildManifest lists the checkpoints that have a readable index. An index is
// written only when all its files are in the bucket.
func (r remote) rebuildManifest(ctx context.Context, damage error) (*manifest, error) {
	var ids []string
	err := r.List(ctx, indexFolder, func(o store.Object) {
		if id := uploadOf(o.Name); id != "" {
			ids = append(ids, id)
		}
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrNoBucket
	} else if err != nil {
		return nil, err
	}
	m := &manifest{damage: damage}
	for _, id := range ids {
		ix, err := r.readIndex(ctx, id)
		if isDamage(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		m.Checkpoints = append(m.Checkpoints, ix.Checkpoint)
	}
	slices.SortFunc(m.Checkpoints, func(a, b Checkpoint) int { return b.Created.Compare(a.Created) })
	return m, nil
}

// readHistory is readManifest that does not mistake a missing bucket, or a
// manifest that was deleted, for a job that has not saved yet.
func (r remote) readHistory(ctx context.Context) (*manifest, error) {
	m, err := r.readManifest(ctx)
	if err != nil || m.generation != 0 {
		return m, err
	}
	if m, err = r.rebuildManifest(ctx, errors.New("missing")); err == nil && len(m.Checkpoints) == 0 {
		m.damage = nil
	}
	return m, err
}

func (a *Archive) openHistory(ctx context.Context) (r remote, m *manifest, err error) {
	if r, err = a.connect(); err == nil {
		m, err = r.readHistory(ctx)
	}
	return r, m, err
}

// Checkpoints lists what the bucket keeps, newest first.
func (a *Archive) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	_, m, err := a.openHistory(ctx)
	if err != nil {
		return nil, err
	}
	return m.Checkpoints, nil
}
