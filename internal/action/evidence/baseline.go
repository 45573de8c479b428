package evidence

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

const (
	// maxVersions bounds a baseline, which is kept in the event's journal.
	maxVersions = 100_000
	// busyCandidates is how many of the newest files are checked for a writer
	// before the ask.
	busyCandidates = 64
	// clockTick is more than file times lag behind the clock.
	clockTick = 20 * time.Millisecond
)

// Baseline is the state of the files before the ask.
type Baseline struct {
	// Versions identifies each file's content whatever its name, so that an old
	// checkpoint which is rotated to another matching name stays old.
	Versions []uint64 `json:"versions,omitempty"`
	// Busy lists the inodes that were open for writing.
	Busy []uint64 `json:"busy,omitempty"`
	// Since is set in their place if the files could not all be listed. Their own
	// times then have to show that they are new.
	Since time.Time `json:"since,omitzero"`

	// Rewound says that the clock had been stepped back, and had shown Since before.
	Rewound bool `json:"rewound,omitempty"`

	// late gets a listing that ended after the ask. It may hold the answer, so only its Busy is of use.
	late *atomic.Pointer[Baseline]
}

// TakeBaseline looks at what pattern matches now. It returns soon after timeout,
// however many files there are and whatever their filesystem does. A file server
// that has begun to answer gets until serverTimeout, since its times are no substitute.
func TakeBaseline(pattern string, timeout, serverTimeout time.Duration) Baseline {
	var listing atomic.Pointer[Baseline]
	var served atomic.Bool
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		listing.Store(list(pattern, func() { served.Store(true) }))
	}()
	if async.Await(context.Background(), ended, time.Now().Add(timeout)); served.Load() {
		async.Await(context.Background(), ended, time.Now().Add(serverTimeout-timeout))
	}
	if baseline := listing.Load(); baseline != nil {
		return *baseline
	}
	since := time.Now()
	time.Sleep(clockTick) // or a prompt answer could bear a time before since
	return Baseline{Since: since.Round(0), Rewound: proc.ClockHasShown(since), late: &listing}
}

// list returns nil unless it saw every file: one that it missed would pass for new.
func list(pattern string, onServer func()) *Baseline {
	began, local := time.Now(), localDevices{}
	var files []file
	err := walk(pattern, func(f file) bool {
		if files = append(files, f); !local.has(f) {
			onServer()
		}
		return len(files) <= maxVersions
	})
	if err != nil || len(files) > maxVersions {
		return nil
	}
	slices.SortFunc(files, func(a, b file) int { return b.modified.Compare(a.modified) })
	baseline := &Baseline{}
	for i, f := range files {
		if !f.temporary {
			baseline.Versions = append(baseline.Versions, f.version)
		}
		if i < busyCandidates && hadWriterSince(f, began) {
			baseline.Busy = append(baseline.Busy, f.inode)
		}
	}
	slices.Sort(baseline.Versions)
	return baseline
}

func hadWriterSince(f file, since time.Time) bool {
	if busy, err := proc.OpenForWriting(f.path); busy || err != nil {
		return true
	}
	now, err := confine.Stat(f.path)
	return err != nil || now.ModTime().After(since)
}

// had reports whether the file's content was there before the ask. Without a list,
// false means only that its times look new: see provesNew.
func (b Baseline) had(f file) bool {
	if b.Since.IsZero() {
		_, listed := slices.BinarySearch(b.Versions, f.version)
		return listed
	}
	// A rename or a chmod moves only the change time. A copy may be given an old date.
	return !f.changed.After(b.Since) || !f.modified.After(b.Since) && !b.bornSince(f)
}

// mayHaveBeenBusy reports whether the file could have been open for writing at the ask.
func (b Baseline) mayHaveBeenBusy(f file) bool {
	if b.Since.IsZero() {
		return slices.Contains(b.Busy, f.inode)
	}
	if b.late != nil && b.late.Load() != nil && !b.late.Load().mayHaveBeenBusy(f) {
		return false
	}
	return !b.sharesClock(f, localDevices{}) || !b.bornSince(f)
}

// provesNew reports whether the file's times show beyond doubt that it was written
// after the ask. A program can give a file any date, but only a write makes that
// date equal to the change time, and nothing sets the birth time.
func (b Baseline) provesNew(f file, local localDevices) bool {
	return b.sharesClock(f, local) && f.changed.After(b.Since) && !f.changed.After(time.Now()) &&
		(f.modified.Equal(f.changed) || b.bornSince(f))
}

// sharesClock reports whether the file's times can be compared with Since.
func (b Baseline) sharesClock(f file, local localDevices) bool { return !b.Rewound && local.has(f) }

// bornSince is false where the filesystem does not say.
func (b Baseline) bornSince(f file) bool {
	found, err := confine.Resolve(f.path, confine.Look)
	if err != nil {
		return false
	}
	defer found.Close()
	var stat unix.Statx_t
	err = unix.Statx(unix.AT_FDCWD, found.Pinned(), 0, unix.STATX_BTIME, &stat)
	return err == nil && stat.Mask&unix.STATX_BTIME != 0 && time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).After(b.Since)
}
