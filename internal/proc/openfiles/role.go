package openfiles

import (
	"time"
)

const (
	// A file was opened lately if that was in the later half of its job's life, and less than this long
	// ago. For one that is written as logs and databases are, the bound is longHeld.
	lately = 30 * time.Second
	// What a job opens within startUp is never late, and a busy log within slowStartUp gets the benefit of the doubt.
	startUp, slowStartUp = time.Second, time.Minute
	// longHeld is how long any other has to stay open to count as standing state.
	longHeld = 10 * time.Second
	// briefLook is enough to see how a file is being written.
	briefLook = time.Second
	// longestSave bounds how long a file that was truncated counts as being saved anew.
	longestSave = 10 * time.Minute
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

// Role judges the file for a save that began at that time. With hasEvidence, something else shows that
// the job's save is whole, so a likely log is not waited for.
func (file *File) Role(began, now time.Time, hasEvidence bool) Role {
	latest, age, held := file.latest, began.Sub(file.notBefore), now.Sub(file.seenSince)
	isLikeState, isStalled, isYoung := file.IsLikeState(), now.Sub(latest.modified) > stalled, age < longHeld
	if file.IsLate(began) || isYoung {
		held = now.Sub(file.notBefore)
	}
	switch {
	case file.IsUnplaced(now):
		return Unsure
	case latest.isState, file.IsUpdated && (file.isOfEngine || file.isUpdatedInPlace()), file.Appends && latest.isLines && !file.isOutput && age > 0:
		return Standing
	case file.Appends && !file.IsLate(began):
	case file.IsResaved && !file.Appends && held < longestSave, file.isStdout && !file.Appends && (latest.isEmpty || !latest.isLines):
		return Saving
	case file.IsLate(began) && !file.mayBeNewState(began, isStalled):
		return Saving
	case file.IsLate(began):
	case latest.isEmpty && now.Sub(latest.modified) < briefLook: // it may just have been truncated
		return Unsure
	case !isLikeState && hasEvidence && !isYoung && !file.IsTruncated && file.born.Sub(file.jobBegan).Abs() < slowStartUp && isStalled:
		return Standing
	case !isLikeState && !file.mayBeNewState(began, true) && (held < longHeld || file.IsTruncated && held < longestSave || isYoung && isStalled):
		return Saving
	case hasEvidence && isLikeState && (!file.IsUpdated || !file.IsTruncated):
		return Standing
	}
	if held >= longHeld || file.Appends && !isYoung && !file.IsLate(began) {
		return Standing
	}
	return Unsure
}

// IsLate reports whether the file is known to have been opened lately, for a save that began at that time.
func (file *File) IsLate(began time.Time) bool {
	age := began.Sub(file.notBefore)
	return age <= 0 || file.notBefore.Sub(file.jobBegan) > max(age, startUp) && (age < longHeld || age < lately && !file.IsLikeState())
}

// IsPlaceholder reports whether the file has long been empty, as the output of a program that prints at its end.
func (file *File) IsPlaceholder(now time.Time) bool {
	return file.latest.isEmpty && now.Sub(file.latest.modified) > longHeld
}

// isUpdatedInPlace is true of a file of fixed size that is written here and there, as a write-ahead log's segment is.
func (file *File) isUpdatedInPlace() bool {
	first, latest := file.first, file.latest
	return latest.size == first.size && latest.size > 0 && latest.modified.Sub(first.modified) >= briefLook/4 && !file.isMapped()
}

// mayBeNewState reports whether a file that was opened lately is written as standing state is, which also has to begin
// some time. To leave out such a file could break the others, where taking it is never worse than a power cut.
func (file *File) mayBeNewState(began time.Time, isStalled bool) bool {
	isBefore, isNew := file.notBefore.Before(began), file.notBefore.Sub(file.born) < lately
	switch {
	case file.IsTruncated && !file.Appends:
		return false
	case file.IsReferredTo, file.hasLogName && !file.isOutput:
		return true
	case file.IsUpdated: // a database's file in a new connection, its next segment, or memory that is kept in a file
		return !isNew || file.HasTwin && file.latest.size == file.first.size || isBefore && file.isMapped()
	case file.Appends: // a log that was rotated
		return file.latest.isLines
	}
	// The log of a job that was slow to start.
	return file.latest.isLines && isBefore && !isStalled && !file.isOutput && began.Sub(file.jobBegan) < slowStartUp
}
