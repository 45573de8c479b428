package evidence

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/proc"
)

const (
	// A listing holds up the ask, and is kept in the event's journal. On a local filesystem, whose
	// times can stand in for it, it ends at maxLocalNames, or past fewLocalNames after localLimit.
	fewLocalNames, maxLocalNames = 256, 1024
	localLimit                   = 10 * time.Millisecond
	maxServerFiles               = 100_000
	// writersLimit is how long the ask waits for the search for open files.
	writersLimit = 20 * time.Millisecond
	// busyCandidates is how many of the newest files are checked for a writer before the
	// ask, and markedCandidates how many of the newest folders are listed for a marker.
	busyCandidates, markedCandidates = 64, 4
)

// Baseline is the state of the files before the ask.
type Baseline struct {
	// Since is the moment of the ask.
	Since time.Time `json:"since,omitzero"`
	// Rewound says that the clock had been stepped back, and had shown Since before.
	Rewound bool `json:"rewound,omitempty"`
	// Local says that the listing was given up on a local filesystem, whose times can prove a file new.
	Local bool `json:"local,omitempty"`
	// Busy lists, by id, files that were open for writing. With AllBusy, it lacks none that the agent can see.
	Busy    []uint64 `json:"busy,omitempty"`
	AllBusy bool     `json:"all_busy,omitempty"`
	// Listing is nil if the files could not all be listed. Their own times then have to show that they are new.
	Listing *listing `json:"listing,omitempty"`
}

// listing is all that matched before the ask.
type listing struct {
	past
	// Versions has those of the files that were in place, and Drafts those of the files that
	// had a draft's name or a marker over them, which are new once they lose it.
	Versions []uint64 `json:"versions,omitempty"`
	Drafts   []uint64 `json:"drafts,omitempty"`
	// Newest is the latest of the files' dates, by whichever clock gave them.
	Newest int64 `json:"newest,omitempty"`
	// Endings has, by id, how the files ended that might be logs.
	Endings map[uint64]ending `json:"endings,omitempty"`

	busy []uint64
}

// TakeBaseline looks at what pattern matches now. On a local filesystem it takes some
// milliseconds, however many files there are. It returns soon after timeout whatever the
// filesystem does, but a file server that has begun to answer gets until serverTimeout,
// since its times are no substitute.
func TakeBaseline(pattern string, timeout, serverTimeout time.Duration) Baseline {
	began, since := time.Now(), kernelNow()
	writers, listed := make(chan Baseline, 1), make(chan *listing, 1)
	var served atomic.Bool
	go func() {
		ids, complete := filesWithWriters()
		writers <- Baseline{Busy: ids, AllBusy: complete}
	}()
	go func(since int64) { listed <- list(pattern, since, func() { served.Store(true) }) }(since)
	found, ended := async.Await(context.Background(), listed, began.Add(timeout))
	if !ended && served.Load() {
		found, ended = async.Await(context.Background(), listed, began.Add(serverTimeout))
	}
	var b Baseline
	if len(writers) > 0 {
		b = <-writers
	} else {
		b, _ = async.Await(context.Background(), writers, began.Add(min(timeout, writersLimit)))
	}
	if found != nil {
		b.Listing, b.Busy = found, append(b.Busy, found.busy...)
		slices.Sort(b.Busy)
	} else if b.Local = ended && !served.Load(); !b.Local { // much may have been written meanwhile
		since, b.AllBusy = kernelNow(), false
	}
	b.Since = time.Unix(0, since)
	b.Rewound = proc.ClockHasShown(b.Since)
	awaitFileClock(since) // or a prompt answer could bear a time before it
	return b
}

// list returns nil unless it saw every file: one that it missed would pass for new.
func list(pattern string, since int64, onServer func()) *listing {
	var files, folders []*entry
	began, localNames := time.Now(), 0
	w := walker{
		visit: func(e *entry) {
			if e.isFolder() {
				folders = append(folders, e)
			} else if files = append(files, new(*e)); !e.local {
				onServer()
			}
		},
		mayGoOn: func(folder *entry, names int) bool {
			if !folder.local {
				return len(files) <= maxServerFiles
			}
			localNames += names
			return localNames <= fewLocalNames || localNames <= maxLocalNames && time.Since(began) < localLimit
		},
	}
	if w.walk(pattern); w.err != nil || w.stopped {
		return nil
	}
	isUnfinished := w.unfinishedAmong(folders, since)
	l := &listing{Endings: map[uint64]ending{}}
	var whole []*entry
	for i, f := range newestFirst(files) {
		l.Newest = max(l.Newest, f.modified)
		busy := i < busyCandidates && isBusy(f)
		if busy {
			l.busy = append(l.busy, f.id())
		}
		if f.draftiness() == draft || isUnfinished(f.parent) {
			l.Drafts = append(l.Drafts, f.version())
			continue
		}
		if l.Versions = append(l.Versions, f.version()); busy {
			continue
		}
		if whole = append(whole, f); i < logCandidates && f.local && f.isIncidental() && f.size > 0 {
			l.Endings[f.id()] = endingOf(f, f.size)
		}
	}
	slices.Sort(l.Versions)
	slices.Sort(l.Drafts)
	l.past = recall(whole, folders, isUnfinished)
	return l
}

// unfinishedAmong returns a test for folders that lie in one which has a draft's name or a marker.
// Of those that the walk did not list, only the newest are listed now.
func (w *walker) unfinishedAmong(folders []*entry, moment int64) func(*entry) bool {
	unfinished, unlisted := map[*entry]bool{}, 0
	for _, folder := range newestFirst(folders) {
		_, listed := w.markers[folder]
		if !listed && folder.unspelled() != nil {
			unlisted++
			listed = unlisted <= markedCandidates
		}
		unfinished[folder] = folder.draftiness() == draft || listed && folder.unspelled() != nil && w.markerOver(folder, moment) != ""
	}
	return func(folder *entry) bool {
		for ; folder != nil && !unfinished[folder]; folder = folder.parent {
		}
		return folder != nil
	}
}

func has(sorted []uint64, value uint64) bool {
	_, found := slices.BinarySearch(sorted, value)
	return found
}

func (b Baseline) moment() int64 {
	if b.Since.IsZero() {
		return 0
	}
	return b.Since.UnixNano()
}

// had reports whether the file's content was in place before the ask. Without a listing,
// false means only that its times look new: see provesNew.
func (b Baseline) had(f *entry) bool {
	since := b.moment()
	switch {
	case b.Listing == nil:
		// A rename or a chmod moves only the change time. A copy may be given an old date.
		return f.changed <= since || f.modified <= since && f.born <= since
	case has(b.Listing.Versions, f.version()):
		return true
	case !f.isLinked() || b.hadDraft(f):
		return false
	}
	// A link may have been pointed at an old file, which did not match before.
	if !b.sharesClock(f) {
		since = min(since, b.Listing.Newest)
	}
	return f.modified <= since && f.born <= since && (f.hardLinks > 1 || f.changed <= since)
}

// hadDraft reports whether the file's content was there before the ask, but not in place.
func (b Baseline) hadDraft(f *entry) bool {
	return b.Listing != nil && has(b.Listing.Drafts, f.version())
}

// wasBusy reports whether the file is known to have been open for writing at the ask.
func (b Baseline) wasBusy(f *entry) bool { return has(b.Busy, f.id()) }

// mayHaveBeenBusy reports whether the file could have been open for writing at the ask.
func (b Baseline) mayHaveBeenBusy(f *entry) bool {
	return b.wasBusy(f) || b.Listing == nil && (!b.sharesClock(f) || !b.AllBusy && f.born <= b.moment())
}

// provesNew reports whether the file's times show beyond doubt that it was written after the ask. A program
// can give a file any date, but only a write makes that date the change time, and nothing sets the birth time.
// The change time may be a little later, as when a chmod follows the write.
func (b Baseline) provesNew(f *entry) bool {
	since, lag := b.moment(), time.Duration(f.changed-f.modified)
	return b.sharesClock(f) && f.changed > since && f.changed <= kernelNow() &&
		(f.born > since || f.modified > since && lag >= 0 && lag < fileQuietTime)
}

// sharesClock reports whether the times of e can be compared with Since.
func (b Baseline) sharesClock(e *entry) bool { return !b.Rewound && e.local }

// bornBefore is false where the filesystem cannot tell.
func (b Baseline) bornBefore(e *entry) bool {
	return b.sharesClock(e) && e.born != 0 && e.born <= b.moment()
}
