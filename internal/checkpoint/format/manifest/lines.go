package manifest

import (
	"slices"
	"time"
)

// Grace is how long a checkpoint stays that the latest does not follow: the last of a
// line that another replaced, or one that was set aside.
const Grace = 30 * 24 * time.Hour

// Add commits c, which gets its line, and drops what no longer stays. One that is
// set aside pushes out only others of its own kind and line.
func (m *Manifest) Add(c Checkpoint, keep int, now time.Time) Checkpoint {
	c.Line = m.lineFor(c)
	m.Lines = max(m.Lines, c.Line)
	m.Checkpoints = slices.Insert(m.Checkpoints, 0, c)
	if c.Aside {
		m.Checkpoints[0].Expires = graceFrom(now)
		m.trimAside(c.Line, keep)
	} else {
		m.trim(keep, now)
	}
	m.Expire(now)
	m.makeRoom()
	return m.Checkpoints[0]
}

func graceFrom(now time.Time) time.Time { return now.Add(Grace).UTC().Truncate(time.Second) }

// lineFor continues the parent's line if that ends with the parent. What is set
// aside leaves the latest's line free for its next commit.
func (m *Manifest) lineFor(c Checkpoint) int64 {
	parent := m.Find(c.Parent)
	if parent == nil || c.Aside && parent == m.Latest() || parent != m.first(func(c *Checkpoint) bool { return c.Line == parent.Line }) {
		return m.Lines + 1
	}
	return parent.Line
}

// Ancestry returns the latest checkpoint and those that it follows, newest first,
// leaving out any that were set aside.
func (m *Manifest) Ancestry() (ancestry []Checkpoint) {
	child := m.Latest()
	for i := range m.Checkpoints {
		c := &m.Checkpoints[i]
		if c != child && (len(ancestry) == 0 || c.ID != child.Parent && c.Line != child.Line) {
			continue
		}
		if child = c; !c.Aside {
			ancestry = append(ancestry, *c)
		}
	}
	return ancestry
}

// trim keeps the newest of the ancestry, its last whole save, and the last of every other line.
func (m *Manifest) trim(keep int, now time.Time) {
	ancestry := m.Ancestry()
	counted := map[string]bool{}
	for _, c := range ancestry[:min(keep, len(ancestry))] {
		counted[c.ID] = true
	}
	if whole := slices.IndexFunc(ancestry, func(c Checkpoint) bool { return !c.MayMix }); whole >= 0 {
		counted[ancestry[whole].ID] = true
	}
	hasLast := map[int64]bool{}
	kept := m.Checkpoints[:0]
	for _, c := range m.Checkpoints {
		switch {
		case counted[c.ID]:
			c.Expires = time.Time{}
		case !c.Aside && hasLast[c.Line]:
			continue
		case c.Expires.IsZero():
			c.Expires = graceFrom(now)
		}
		hasLast[c.Line] = hasLast[c.Line] || !c.Aside
		kept = append(kept, c)
	}
	m.Checkpoints = kept
}

func (m *Manifest) trimAside(line int64, keep int) {
	m.Checkpoints = slices.DeleteFunc(m.Checkpoints, func(c Checkpoint) bool {
		if !c.Aside || c.Line != line {
			return false
		}
		keep--
		return keep < 0
	})
}

// Expire drops the checkpoints whose grace is over, and reports whether there were any.
func (m *Manifest) Expire(now time.Time) bool {
	before, latest := len(m.Checkpoints), ""
	if c := m.Latest(); c != nil {
		latest = c.ID
	}
	m.Checkpoints = slices.DeleteFunc(m.Checkpoints, func(c Checkpoint) bool {
		return !c.Expires.IsZero() && c.Expires.Before(now) && c.ID != latest
	})
	return len(m.Checkpoints) < before
}

// makeRoom ends a grace early if the manifest is full: that of the oldest checkpoint which
// was set aside or, with none but the new one, of the oldest that was replaced.
func (m *Manifest) makeRoom() {
	for _, aside := range []bool{true, false} {
		for i := len(m.Checkpoints) - 1; i > 0 && len(m.Checkpoints) > MaxCheckpoints; i-- {
			if c := &m.Checkpoints[i]; c.Aside == aside && c != m.Latest() && (aside || !c.Expires.IsZero() || i >= MaxCheckpoints/2) {
				m.Checkpoints = slices.Delete(m.Checkpoints, i, i+1)
			}
		}
	}
}
