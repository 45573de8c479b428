package openfiles

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/sqlitefile"
	"spot-agent/internal/proc"
	"spot-agent/internal/proc/pause"
)

const (
	// forkTime is how far apart a process and the file of its output are made.
	forkTime = 100 * time.Millisecond
	// A process that keeps engineFiles files open to update them, and is not writing them, is a database's.
	engineFiles = 8
)

// File is what is known of one that is open for writing.
type File struct {
	// Holders may be empty, for a file that is only mapped or whose writer the agent cannot see.
	Holders []proc.Process
	// IsUpdated says that a holder reads it too, as one does a database, and Appends that all only append.
	IsUpdated, Appends bool
	// IsTruncated says that it is shorter than it once was, and IsResaved that this very job has made it so.
	IsTruncated, IsResaved bool
	// The caller may know that another file names this one, or that one of its series has the same size.
	IsReferredTo, HasTwin bool

	id          ID
	descriptors []descriptor
	// workers have been seen to be no bare forks.
	workers []int
	// unplacedSince is set if no writer was found, and letGo once none of the descriptors was in use.
	unplacedSince, letGo time.Time
	// It was opened after notBefore, and before seenSince.
	notBefore, seenSince time.Time
	born, jobBegan       time.Time
	// isOutput says that its holder was started to write it, by a job that is older. isStdout says that it
	// is the stdout of a process, and not its stderr too. isOfEngine says that a holder keeps many others open as well.
	isOutput, isStdout, isOfEngine, hasLogName bool
	isMapped                                   func() bool
	// first and latest are what Inspect found.
	first, latest content
}

type content struct {
	modified time.Time
	size     int64
	// isState says that it is a database or a lock, and isLines that it is empty or ends in lines of text.
	isState, isLines, isEmpty bool
}

// Describe is for a file that is known to have a writer. path is where f was opened, and closed is
// when the caller last saw it with none, if ever.
func (c Census) Describe(f *os.File, path string, closed time.Time) *File {
	var stat unix.Statx_t
	_ = unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	file := &File{id: idOf(&stat), seenSince: time.Now(), IsUpdated: true}
	mappers := sync.OnceValue(func() []proc.Process { return Mappers()[idOf(&stat)] })
	file.isMapped = func() bool { return len(mappers()) > 0 }
	if stat.Mask&unix.STATX_BTIME != 0 {
		file.born = time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
	}
	if s := c.open[idOf(&stat)]; s != nil {
		file.notBefore, file.seenSince, file.IsTruncated = s.notBefore, s.seenSince, s.isTruncated
		file.IsUpdated = slices.ContainsFunc(s.descriptors, func(d descriptor) bool { return d.canRead })
		file.Appends = !slices.ContainsFunc(s.descriptors[:min(len(s.descriptors), 8)], func(d descriptor) bool { return !d.appends() })
		file.Holders, file.descriptors = c.Holders(idOf(&stat)), s.descriptors
		isAt := func(fd int) func(descriptor) bool { return func(d descriptor) bool { return d.fd == fd } }
		file.isStdout = slices.ContainsFunc(s.descriptors, isAt(1)) && !slices.ContainsFunc(s.descriptors, isAt(2))
		file.isOfEngine = slices.ContainsFunc(s.descriptors, func(d descriptor) bool { return c.idleFiles[holderOn{d.pid, idOf(&stat).Device}] >= engineFiles })
	} else if file.Holders = mappers(); len(file.Holders) == 0 {
		file.unplacedSince = unplacedSince(file.id)
	}
	file.notBefore = slices.MaxFunc([]time.Time{file.notBefore, file.born, closed}, time.Time.Compare)
	if file.seenSince.Before(file.notBefore) {
		file.seenSince = file.notBefore
	}
	if file.jobBegan = file.notBefore; len(file.Holders) > 0 {
		oldest := slices.MinFunc(file.Holders, func(a, b proc.Process) int { return int(a.Start - b.Start) })
		job := pause.Job(oldest)
		if file.jobBegan = startOf(job); file.notBefore.Before(startOf(oldest)) {
			file.notBefore = startOf(oldest)
		}
		file.isOutput = slices.ContainsFunc(file.Holders, func(p proc.Process) bool { return p != job && startOf(p).Sub(file.notBefore).Abs() < forkTime })
	}
	file.Inspect(f, path)
	file.first, file.hasLogName = file.latest, HasLogName(path)
	return file
}

// Names only tip the balance, for files whose content says nothing.
var (
	lockName = regexp.MustCompile(`(?i)(^|[._-])(lock|lck|pid)$`)
	logName  = regexp.MustCompile(`\.(log|aof|wal|wandb)$|\.tfevents\.`)
)

// HasLogName reports whether a file is named as logs are.
func HasLogName(path string) bool { return logName.MatchString(filepath.Base(path)) }

// Inspect looks at the file's content again.
func (file *File) Inspect(f *os.File, path string) {
	info, err := f.Stat()
	if err != nil {
		return
	}
	readAt := func(into []byte, offset int64) bool {
		_, err := f.ReadAt(into, offset)
		return err == nil
	}
	file.latest = content{
		modified: info.ModTime(),
		size:     info.Size(),
		isEmpty:  info.Size() == 0,
		isLines:  endsInLines(readAt, info.Size()),
		isState:  file.latest.isState || info.Size() < 64 && lockName.MatchString(filepath.Base(path)) || sqlitefile.Is(path, readAt),
	}
}

// endsInLines is also true of a file that is empty, or has just been emptied.
func endsInLines(readAt func(into []byte, offset int64) bool, size int64) bool {
	tail := make([]byte, min(size, 512))
	if size == 0 || !readAt(tail, size-int64(len(tail))) {
		return true
	}
	// A progress bar ends its lines with \r and redraws them with escapes.
	isBinary := func(b byte) bool { return b < ' ' && !strings.ContainsRune("\t\n\r\b\x1b", rune(b)) }
	return !slices.ContainsFunc(tail, isBinary) && bytes.ContainsAny(tail, "\n\r")
}

// NoteCommitted tells it of the file's last committed version.
func (file *File) NoteCommitted(size int64, modified time.Time) {
	if file.latest.size >= size {
		return
	}
	// A job that starts again begins its log anew, and one that has held the file all along has only trimmed it.
	isOwn := modified.After(file.jobBegan) && modified.Before(file.seenSince)
	file.IsResaved = file.IsResaved || isOwn
	file.IsTruncated = file.IsTruncated || isOwn || !file.latest.isLines && modified.Before(file.seenSince)
}

// OpenedAfter is the earliest that the file can have been opened.
func (file *File) OpenedAfter() time.Time { return file.notBefore }

// IsState reports whether it is a database or a lock.
func (file *File) IsState() bool { return file.latest.isState }

// IsLikeState is false for a file that is written as saves are: anew, from front to back, and not as text.
func (file *File) IsLikeState() bool {
	return file.Appends || file.IsUpdated || file.latest.isLines || file.latest.isState
}

// IsLines reports whether the file ends in lines of text.
func (file *File) IsLines() bool { return file.latest.isLines }
