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

	"spot-agent/internal/proc"
	"spot-agent/internal/proc/pause"
)

const (
	// A file was opened lately if that was in the later half of its job's life, and less than this long
	// ago. For one that is written as logs and databases are, the bound is longHeld.
	lately = 30 * time.Second
	// What a job opens within startUp is never late, and a busy log within slowStartUp gets the benefit of the doubt.
	startUp, slowStartUp = time.Second, time.Minute
	// longHeld is how long any other has to stay open to count as standing state.
	longHeld = 10 * time.Second
	// briefLook will do in its place for an old file that is written as logs and databases are.
	briefLook = time.Second
	// longestSave bounds how long a file that was truncated counts as being saved anew.
	longestSave = 10 * time.Minute
	// forkTime is how far apart a process and the file of its output are made.
	forkTime = 100 * time.Millisecond
	// stalled is how long a file goes unwritten before it is no busy log.
	stalled = 2 * time.Second
)

// Role is what an open file is to its job.
type Role int

// The roles.
const (
	// Saving is a save under way. It is waited for, and never taken as it stands.
	Saving Role = iota + 1
	// Unsure is worth waiting for, but is standing state if it stays open.
	Unsure
	// Standing is a log or a database, which is taken as it stands.
	Standing
)

// File is what is known of one that is open for writing.
type File struct {
	// Holders may be empty, for a file that is only mapped or whose writer the agent cannot see.
	Holders []proc.Process
	// IsUpdated says that a holder reads it too, as one does a database, and Appends that all only append.
	IsUpdated, Appends bool
	// IsTruncated says that it is shorter than it once was.
	IsTruncated bool

	// It was opened after notBefore, and before seenSince.
	notBefore, seenSince time.Time
	born, jobBegan       time.Time
	// isOutput says that its holder was started to write it, by a job that is older.
	isOutput bool
	isMapped func() bool
	// latest is what Inspect last found.
	latest content
}

type content struct {
	modified time.Time
	// isState says that it is a database or a lock, and isLines that it is empty or ends in lines of text.
	isState, isLines, isEmpty bool
}

// Describe is for a file that is known to have a writer. path is where f was opened, and closed is
// when the caller last saw it with none, if ever.
func (c Census) Describe(f *os.File, path string, closed time.Time) *File {
	var stat unix.Statx_t
	_ = unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	file := &File{seenSince: time.Now(), IsUpdated: true}
	mappers := sync.OnceValue(func() []proc.Process { return Mappers()[stat.Ino] })
	file.isMapped = func() bool { return len(mappers()) > 0 }
	if stat.Mask&unix.STATX_BTIME != 0 {
		file.born = time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
	}
	if s := c.open[idOf(&stat)]; s != nil {
		file.notBefore, file.seenSince, file.IsTruncated = s.notBefore, s.seenSince, s.isTruncated
		file.IsUpdated = slices.ContainsFunc(s.descriptors, func(d descriptor) bool { return d.canRead })
		file.Appends = !slices.ContainsFunc(s.descriptors[:min(len(s.descriptors), 8)], func(d descriptor) bool { return !d.appends() })
		file.Holders = c.Holders(idOf(&stat))
	} else {
		file.Holders = mappers()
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
	return file
}

var lockName = regexp.MustCompile(`(?i)(^|[._-])(lock|lck|pid)$`)

// Inspect looks at the file's content again.
func (file *File) Inspect(f *os.File, path string) {
	info, err := f.Stat()
	if err != nil {
		return
	}
	tail := make([]byte, min(info.Size(), 512))
	n, _ := f.ReadAt(tail, info.Size()-int64(len(tail)))
	tail = tail[:n]
	// A progress bar ends its lines with \r and redraws them with escapes.
	isText := !slices.ContainsFunc(tail, func(b byte) bool { return b < ' ' && !strings.ContainsRune("\t\n\r\b\x1b", rune(b)) })
	file.latest = content{
		modified: info.ModTime(),
		isEmpty:  n == 0,
		isLines:  n == 0 || isText && bytes.ContainsAny(tail, "\n\r"),
		isState:  file.latest.isState || info.Size() < 64 && lockName.MatchString(filepath.Base(path)) || IsDatabase(f, path),
	}
}

// IsState reports whether it is a database or a lock.
func (file *File) IsState() bool { return file.latest.isState }

// IsLikeState is false for a file that is written as saves are: anew, from front to back, and not as text.
func (file *File) IsLikeState() bool {
	return file.Appends || file.IsUpdated || file.latest.isLines || file.latest.isState
}

// IsLines reports whether the file ends in lines of text.
func (file *File) IsLines() bool { return file.latest.isLines }

var sqliteCompanion = regexp.MustCompile(`-(journal|wal|shm|mj[0-9A-F]{9})$`)

// IsDatabase reports whether f is a SQLite database, or belongs to one. Such a file is opened anew for
// each transaction, so time says nothing of it; and the database is sound only with all of its files.
func IsDatabase(f *os.File, path string) bool {
	const magic = "SQLite format 3\x00"
	if main := sqliteCompanion.ReplaceAllString(path, ""); main != path {
		info, err := os.Lstat(main)
		return err == nil && info.Mode().IsRegular()
	}
	start := make([]byte, len(magic))
	_, _ = f.ReadAt(start, 0)
	return string(start) == magic
}

// Role judges the file for a save that began at that time. With hasEvidence, something else shows that
// the job's save is whole, so a likely log is not waited for.
func (file *File) Role(began, now time.Time, hasEvidence bool) Role {
	age, held := began.Sub(file.notBefore), now.Sub(file.seenSince)
	isLikeState, isStalled := file.IsLikeState(), now.Sub(file.latest.modified) > stalled
	isYoung := age < longHeld
	isLate := age <= 0 || file.notBefore.Sub(file.jobBegan) > max(age, startUp) && (isYoung || age < lately && !isLikeState)
	if isLate || isYoung {
		held = now.Sub(file.notBefore)
	}
	switch {
	case file.latest.isState:
		return Standing
	case isLate && !file.mayBeNewState(began, isStalled):
		return Saving
	case isLate:
	case file.latest.isEmpty && !file.Appends && now.Sub(file.latest.modified) < briefLook: // it may just have been truncated
		return Unsure
	case !isLikeState && (held < longHeld || file.IsTruncated && held < longestSave || isYoung && isStalled):
		return Saving
	case !isLikeState, hasEvidence, !isYoung && held >= briefLook:
		return Standing
	}
	if held >= longHeld {
		return Standing
	}
	return Unsure
}

// mayBeNewState reports whether a file that was opened lately is written as standing state is, which also has to begin some time.
func (file *File) mayBeNewState(began time.Time, isStalled bool) bool {
	isBefore, isNew := file.notBefore.Before(began), file.notBefore.Sub(file.born) < lately
	switch {
	case file.IsUpdated && !file.IsTruncated: // a database's file in a new connection, or memory that is kept in a file
		return !isNew || isBefore && file.isMapped()
	case file.Appends: // a log that was rotated
		return file.latest.isLines
	}
	// The log of a job that was slow to start.
	return file.latest.isLines && isBefore && !isStalled && !file.isOutput && began.Sub(file.jobBegan) < slowStartUp
}
