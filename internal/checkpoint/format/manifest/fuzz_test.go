package manifest

import (
	"errors"
	"path"
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/format"
)

func FuzzDecode(f *testing.F) {
	golden := string(readFile(f, goldenV2))
	f.Add(golden)
	f.Add(string(readFile(f, goldenV1)))
	for _, e := range edits {
		f.Add(strings.Replace(golden, e.from, e.to, 1))
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := Decode([]byte(text))
		if err != nil {
			if errors.Is(err, format.ErrDamaged) == errors.Is(err, format.ErrTooNew) {
				t.Fatalf("neither damaged nor too new: %v", err)
			}
			return
		}
		for i, c := range m.Checkpoints {
			if name := format.IndexName(c.Index.ID); path.Dir(name) != "indexes" || format.UploadOf(name) == "" || m.Find(c.ID) != &m.Checkpoints[i] {
				t.Fatalf("checkpoint %q, with index %q", c.ID, name)
			}
		}
		again := stored(t, m)
		again.Version = m.Version
		expectSame(t, m, again)
		if m.Revision < maxCount && m.Lines < maxCount {
			expectACommitToFollow(t, m)
		}
	})
}

func expectACommitToFollow(t *testing.T, m *Manifest) {
	c := Checkpoint{ID: m.NewID(noon), Created: noon}
	if c.Index.ID = c.ID; m.MayDelete(c.ID) {
		t.Fatalf("%s is abandoned at birth", c.ID)
	}
	if latest := m.Latest(); latest != nil {
		c.Parent = latest.ID
	}
	next := m.Next(noon)
	next.Retire([]string{c.ID}, noon.Add(-day))
	next.Hold(m.Claim(noon))
	next.Add(c, 2, noon)
	if next = stored(t, next); next.Latest().ID != c.ID || c.Parent != "" && next.Find(c.Parent) == nil || !next.Yields(next.Claim(noon)) {
		t.Fatalf("after a commit: %+v", next)
	}
}
