package evidence

import (
	"hash/fnv"
	"os"
	"time"

	"spot-agent/internal/fsutil/confine"
)

const (
	// Where nobody has watched the job's files, one that is held open for longHold is taken
	// for a log or a database. An empty one is taken for a lock after emptyHold.
	longHold, emptyHold = 5 * time.Second, time.Second
	// logCandidates is how many of the newest files have their endings noted.
	logCandidates = 32
	endingLength  = 1024
)

// ending is a digest of the first and last bytes of a file of this size. An append leaves them as they are.
type ending struct {
	Size int64  `json:"size"`
	Sum  uint64 `json:"sum"`
}

// endingOf has no size if the file cannot be read.
func endingOf(f *entry, size int64) ending {
	found, err := confine.Resolve(f.path(), confine.Read)
	if err != nil {
		return ending{}
	}
	defer found.Close()
	if !found.IsRegular() {
		return ending{}
	}
	file, err := found.Open(os.O_RDONLY)
	if err != nil {
		return ending{}
	}
	defer file.Close()
	sum, part := fnv.New64a(), make([]byte, min(size, endingLength))
	for _, offset := range []int64{0, size - int64(len(part))} {
		if _, err := file.ReadAt(part, offset); err != nil {
			return ending{}
		}
		_, _ = sum.Write(part)
	}
	return ending{size, sum.Sum64()}
}

// logs tells files that are only appended to, although nobody holds them open, from
// files that are written anew. It has their endings by id, and an empty one for the latter.
type logs map[uint64]ending

// note starts to follow a file that is closed.
func (l logs) note(f *entry) {
	if _, known := l[f.id()]; !known && f.size > 0 {
		l[f.id()] = endingOf(f, f.size)
	}
}

// hasOnlyGrown reports whether all that was in the file when it was noted is still there, with more after it.
func (l logs) hasOnlyGrown(f *entry) bool {
	was := l[f.id()]
	if was.Size == 0 || was.Size == f.size {
		return false
	}
	if f.size < was.Size || endingOf(f, was.Size) != was {
		l[f.id()] = ending{}
		return false
	}
	return true
}

// isLongHeld judges a file that has been seen open for so long, and was not written in the idle time before that.
func isLongHeld(f *entry, isStanding func(string) bool, seen, idle time.Duration) bool {
	if isStanding != nil {
		return isStanding(f.path())
	}
	return seen+idle >= longHold || f.size == 0 && seen+idle >= emptyHold
}
