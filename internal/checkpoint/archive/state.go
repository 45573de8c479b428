package archive

import (
	"context"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

// maxStateSize is well above the stamps of the largest tree.
const maxStateSize = 32 * maxEntries

// state is what this VM remembers. Losing it costs time, and with MustRestore
// another restore, but never data.
type state struct {
	Version  int    `json:"version"`
	Location string `json:"location"`
	Path     string `json:"path"`
	// Checkpoint is the one that Path last matched, by upload or by restore.
	Checkpoint string `json:"checkpoint,omitempty"`
	// Stamps are those of Checkpoint's files at that time, eight bytes each.
	Stamps []byte `json:"stamps,omitempty"`
	// ContinuedOn is the filesystem on which the local work was last known to
	// continue the bucket's: it was restored, or it became the latest.
	ContinuedOn string `json:"continued_on,omitempty"`
	// RestorePending says that a restore began and has not succeeded.
	RestorePending bool `json:"restore_owed,omitempty"`
	// Instance is the VM that all this is true of, if it knew.
	Instance event.Instance `json:"instance,omitzero"`

	// inherited says that Path holds the work of the VM that this one's disk was copied from.
	inherited bool
}

// identityTimeout is for an agent that has only just started to ask who it is.
const identityTimeout = time.Second

// adopt returns what holds of s on this VM, and the VM. State counts unless it is
// known to be another's: trusting it keeps local work, and so destroys nothing.
func (a *Archive) adopt(ctx context.Context, s state) (state, event.Instance) {
	if a.Instance == nil {
		return s, event.Instance{}
	}
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	self := a.Instance()
	for !self.Known() && s.Instance.Known() && async.Sleep(ctx, identityTimeout/50) == nil {
		self = a.Instance()
	}
	if self.Disowns(s.Instance) {
		s = state{inherited: s.ContinuedOn != ""}
	}
	if self.Known() {
		s.Instance = self
	}
	return s, self
}

// isBehind reports whether another VM has made the latest checkpoint, and this
// one has tried in vain to restore it. What it restored before then counts no more.
func (s state) isBehind(latest string) bool { return s.RestorePending && s.Checkpoint != latest }

// filesystemOf names the filesystem that holds path by when it was made or, if
// it does not say, by this boot.
func filesystemOf(path string) string {
	var top unix.Statx_t
	for dir, found := path, false; ; dir = filepath.Dir(dir) {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			if found && (stat.Dev_major != top.Dev_major || stat.Dev_minor != top.Dev_minor) {
				break
			}
			top, found = stat, true
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	if top.Mask&unix.STATX_BTIME != 0 {
		return fmt.Sprintf("made %d.%09d", top.Btime.Sec, top.Btime.Nsec)
	}
	return "boot " + proc.BootID()
}

// loadState returns an empty state if the file is missing, unreadable or about
// something else.
func (a *Archive) loadState() state {
	var s state
	if confine.ReadJSON(a.StateFile, maxStateSize, &s) != nil ||
		s.Version != formatVersion || s.Location != a.Location.String() || s.Path != a.Path {
		return state{}
	}
	return s
}

func (a *Archive) saveState(s state) error {
	s.Version, s.Location, s.Path = formatVersion, a.Location.String(), a.Path
	if err := confine.WriteJSON(a.StateFile, s, true); err != nil {
		return fmt.Errorf("saving %s: %w", a.StateFile, err)
	}
	return nil
}

func packStamps(entries []entry) []byte {
	packed := make([]byte, 0, 8*len(entries))
	for i := range entries {
		if e := &entries[i]; e.Kind != kindFolder {
			packed = binary.BigEndian.AppendUint64(packed, uint64(e.stamp))
		}
	}
	return packed
}

func (s state) stampSet() map[stamp]bool {
	set := make(map[stamp]bool, len(s.Stamps)/8)
	for rest := s.Stamps; len(rest) >= 8; rest = rest[8:] {
		set[stamp(binary.BigEndian.Uint64(rest))] = true
	}
	return set
}

// continues reports whether the local work follows on from the bucket's. The
// state file can outlive the work (a local SSD is wiped when the VM stops), so
// on another filesystem it counts only while one of its files is still there.
func (a *Archive) continues(s state, local []entry) bool {
	if s.ContinuedOn == "" || s.ContinuedOn == a.filesystem(a.Path) {
		return s.ContinuedOn != ""
	}
	known := s.stampSet()
	return slices.ContainsFunc(local, func(e entry) bool { return known[e.stamp] })
}
