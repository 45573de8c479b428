// Package manifest is the one document in a store that changes. It lists the kept checkpoints,
// records how they follow one another, and tells a prune what is safe to delete.
package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format"
)

// Limits on a manifest.
const (
	MaxSize        = 4 << 20
	MaxCheckpoints = 1000

	maxRetired = 4096
	maxLabel   = 256
	maxCount   = 1 << 50
)

// Checkpoint describes one complete upload.
type Checkpoint struct {
	// ID names the upload, and Created dates it.
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// Instance names the VM that wrote it. Writer is a random token that tells that VM's disk from every other.
	Instance string `json:"instance,omitempty"`
	Writer   string `json:"writer,omitempty"`
	// Reason says why it was taken. A rehearsal's is `rehearsal`.
	Reason string `json:"reason,omitempty"`
	// Files counts its files and symlinks. Bytes is their size, with hard links counted once.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// NewBytes is how much of that the store did not have.
	NewBytes int64 `json:"new_bytes"`
	// Parent is the checkpoint that its work went on from. Line numbers the run of checkpoints that it belongs to.
	Parent string `json:"parent,omitempty"`
	Line   int64  `json:"line"`
	// Aside marks a checkpoint that was set aside: it is never the latest, and is restored only by name.
	Aside bool `json:"aside,omitempty"`
	// MayMix marks a checkpoint whose save in place may have broken off between two files.
	MayMix bool `json:"may_mix,omitempty"`
	// Expires is when it will be pruned. It is set unless the checkpoint is the latest, or the latest follows from it.
	Expires time.Time `json:"expires,omitzero"`
	// Content is a SHA-256 over its names and blocks, without times, owners and modes. Version 1 lacks it.
	Content format.Hash `json:"content,omitzero"`
	// Index names its index.
	Index IndexRef `json:"index"`
}

// IndexRef names a checkpoint's index. A checkpoint gets another when only
// attributes have changed, or its blocks have moved.
type IndexRef struct {
	// ID is the upload that wrote the index.
	ID string `json:"id"`
	// Size and Hash are those of the stored index. Version 1 lacks them.
	Size int64       `json:"size,omitempty"`
	Hash format.Hash `json:"sha256,omitzero"`
}

// Manifest is empty for a store that has none.
type Manifest struct {
	// Version is that of the format.
	Version int `json:"version"`
	// Revision counts the manifest's writes, and Lines the lines that were ever begun.
	Revision int64 `json:"revision"`
	Lines    int64 `json:"lines"`
	// Began is the time of the first commit. It tells this history from one that was deleted.
	Began time.Time `json:"began"`
	// Holder says when the VM that wrote the latest checkpoint had restored.
	Holder Claim `json:"holder"`
	// Checkpoints are those that are kept, newest first. The latest is the first that is not set aside.
	Checkpoints []Checkpoint `json:"checkpoints"`
	// Retired lists uploads that have committed or were given up, so that their unused objects may be pruned.
	Retired []string `json:"retired,omitempty"`
	// AbandonedBefore retires every upload that began before it. Those may no longer commit.
	AbandonedBefore time.Time `json:"abandoned_before,omitzero"`
}

// Encode gives the same bytes for the same manifest. It refuses what Decode would.
func (m *Manifest) Encode() ([]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	current := *m
	current.Version = format.Version
	data, err := json.MarshalIndent(&current, "", "  ")
	return append(data, '\n'), err
}

// Decode reads any version. Its errors are those of package format.
func Decode(data []byte) (*Manifest, error) {
	// The lists are counted first, since "{}," stands for a hundred times its size.
	var outline struct {
		Version              int
		Checkpoints, Retired count
	}
	err := json.Unmarshal(data, &outline) // fills in what it can, so the version comes first
	if err := format.CheckVersion(outline.Version, err); err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, format.Damaged(fmt.Errorf("it is larger than %d MiB", MaxSize>>20))
	}
	if err := checkLists(int(outline.Checkpoints), int(outline.Retired)); err != nil {
		return nil, format.Damaged(err)
	}
	m := &Manifest{}
	if err := json.Unmarshal(data, m); err != nil {
		return nil, format.Damaged(err)
	}
	if m.Version == 1 {
		m = FromV1(m.Checkpoints, m.Retired, m.AbandonedBefore)
	}
	if err := m.check(); err != nil {
		return nil, format.Damaged(err)
	}
	return m, nil
}

// count adds up the items of a list, over every time that its key is given.
type count int

func (c *count) UnmarshalJSON(data []byte) error {
	var items []ignored
	_ = json.Unmarshal(data, &items) // what is no list may be of a later version
	*c += count(len(items))
	return nil
}

type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

// FromV1 gives a history to checkpoints that have none. Version 1 let each upload
// follow the one before, so they make one line, and those set aside another.
func FromV1(checkpoints []Checkpoint, retired []string, abandonedBefore time.Time) *Manifest {
	m := &Manifest{Version: 1, Revision: 1, Lines: 1, Began: time.Unix(0, 0).UTC(), Retired: retired, AbandonedBefore: abandonedBefore}
	for _, old := range checkpoints {
		c := Checkpoint{
			ID: old.ID, Created: old.Created, Instance: old.Instance, Reason: old.Reason, Files: old.Files, Bytes: old.Bytes,
			Aside: old.Aside, Line: 1, Index: IndexRef{ID: old.ID},
		}
		if c.Aside {
			c.Line, m.Lines = 2, 2
		}
		m.Checkpoints, m.Retired = append(m.Checkpoints, c), append(m.Retired, c.ID)
	}
	return m
}

// Find returns nil unless the checkpoint is kept.
func (m *Manifest) Find(id string) *Checkpoint {
	return m.first(func(c *Checkpoint) bool { return c.ID == id })
}

// Latest returns the checkpoint that a restore brings back, or nil.
func (m *Manifest) Latest() *Checkpoint {
	return m.first(func(c *Checkpoint) bool { return !c.Aside })
}

// WithIndex returns the kept checkpoint whose index this upload wrote, or nil.
func (m *Manifest) WithIndex(upload string) *Checkpoint {
	return m.first(func(c *Checkpoint) bool { return c.Index.ID == upload })
}

func (m *Manifest) first(matches func(*Checkpoint) bool) *Checkpoint {
	for i := range m.Checkpoints {
		if matches(&m.Checkpoints[i]) {
			return &m.Checkpoints[i]
		}
	}
	return nil
}

// MayDelete reports whether an upload's objects may go, save those that a kept
// checkpoint needs. Uploads keep the other half of the bargain: they commit only
// objects that a kept checkpoint needs or that this says must stay, and the
// commit fails if the manifest changed since they asked.
func (m *Manifest) MayDelete(upload string) bool {
	began, _ := format.IDTime(upload)
	return began.Before(m.AbandonedBefore) || slices.Contains(m.Retired, upload)
}

// NewID names an upload. A clock that runs behind another VM's must not make it abandoned at birth.
func (m *Manifest) NewID(now time.Time) string {
	return format.NewID(later(now, m.AbandonedBefore.Add(time.Second)))
}

// Next returns a copy to be changed and written in place of m.
func (m *Manifest) Next(now time.Time) *Manifest {
	next := *m
	next.Revision, next.Began = m.Revision+1, cmp.Or(m.Began, now.UTC())
	next.Checkpoints, next.Retired = slices.Clone(m.Checkpoints), slices.Clone(m.Retired)
	return &next
}

// Retire lets the objects of these uploads go. To keep the list short it abandons, instead of
// naming them, those that began before a time, and more if there are still too many.
func (m *Manifest) Retire(uploads []string, before time.Time) {
	m.Retired = slices.Compact(slices.Sorted(slices.Values(append(m.Retired, uploads...)))) // IDs sort by time
	for len(m.Retired) > 0 {
		began, _ := format.IDTime(m.Retired[0])
		if len(m.Retired) <= maxRetired && !began.Before(later(before, m.AbandonedBefore)) {
			break
		}
		m.AbandonedBefore, m.Retired = later(m.AbandonedBefore, began.Add(time.Second)), m.Retired[1:]
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
