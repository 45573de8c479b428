package archive

import (
	"errors"
	"fmt"
	"os"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/fsutil/confine"
)

// maxStateSize is well above the stamps of the largest tree.
const maxStateSize = 64 * index.MaxEntries

// storedState also has the keys that only version 1 wrote.
type storedState struct {
	state
	// ContinuedOn is the filesystem on which the work was restored, or became the latest.
	ContinuedOn string `json:"continued_on"`
	// RestoreOwed says that a restore began and did not succeed.
	RestoreOwed bool `json:"restore_owed"`
}

func (old *storedState) upgrade() {
	s := &old.state
	if s.Filesystem, s.Continued = old.ContinuedOn, old.ContinuedOn != ""; s.Continued {
		s.Base = s.Checkpoint
	}
	if s.Continued && s.Checkpoint == "" && !old.RestoreOwed {
		s.Claim = &manifest.Claim{Unseen: true} // older than any that version 2 has made
	}
}

// loadState returns the newest copy. One that is unreadable or about something else counts as none.
func (a *Archive) loadState() state {
	unsaved := a.unsaved.Load()
	stored := a.readState()
	if unsaved != nil && unsaved.Revision >= stored.Revision {
		return *unsaved
	}
	return stored
}

func (a *Archive) readState() (newest state) {
	for _, file := range []string{a.StateFile, a.SpareFile} {
		var s storedState
		if file == "" || confine.ReadJSON(file, maxStateSize, &s) != nil || format.CheckVersion(s.Version, nil) != nil ||
			s.Location != a.Location.String() || s.Path != a.Path {
			continue
		}
		if s.Version == 1 {
			s.upgrade()
		}
		if newest.Version == 0 || s.Revision > newest.Revision {
			newest = s.state
		}
	}
	return newest
}

// holdState makes s the newest, in this process.
func (a *Archive) holdState(s *state) {
	s.Version, s.Location, s.Path, s.Filesystem = format.Version, a.Location.String(), a.Path, a.pathFilesystem()
	s.Revision = max(s.Revision+1, time.Now().UnixNano())
	a.unsaved.Store(new(*s))
}

// errOnlySpare says that the state is safe until the next boot.
var errOnlySpare = errors.New("until the next boot it is kept elsewhere")

// SaveState writes what this process has yet to, and syncs it.
func (a *Archive) SaveState() error { return a.SaveStateOf(0) }

// SaveStateOf is SaveState that does nothing if there is a later state than this one, unless that is 0.
func (a *Archive) SaveStateOf(revision int64) error {
	a.savingState.Lock()
	defer a.savingState.Unlock()
	s := a.unsaved.Load()
	if s == nil || a.StateFile == "" || revision != 0 && s.Revision > revision {
		return nil
	}
	if a.readState().Revision > s.Revision { // a restore has run since, in another process
		a.unsaved.CompareAndSwap(s, nil)
		return nil
	}
	err := confine.WriteJSON(a.StateFile, s, true)
	if err == nil {
		a.unsaved.CompareAndSwap(s, nil)
		_ = os.Remove(a.SpareFile)
		return nil
	}
	if a.SpareFile != "" && confine.WriteJSON(a.SpareFile, s, false) == nil {
		return fmt.Errorf("saving %s: %w; %w", a.StateFile, err, errOnlySpare)
	}
	return fmt.Errorf("saving %s: %w", a.StateFile, err)
}

func (a *Archive) saveState(s *state) error {
	a.holdState(s)
	return a.SaveState()
}
