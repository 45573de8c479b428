package archive

import (
	"errors"
	"time"

	"spot-agent/internal/fsutil/ignore"
)

// RestoreOptions adjust a restore. The zero value brings back the latest.
type RestoreOptions struct {
	// Checkpoint names the one to restore. There is then no fallback.
	Checkpoint string
	// Force moves aside newer work and unrelated files too.
	Force bool
	// KeepLocal fetches nothing, and declares that the local work continues the
	// store's, so that its next upload becomes the latest.
	KeepLocal bool
	// IsFinished says that the job has ended well, so what looked like half a save is its result.
	IsFinished bool
	// IntoFolder says that Path is a folder, even for a checkpoint of one file.
	IntoFolder bool
	// Only, which needs IntoFolder, restores the files that it selects and leaves all others alone.
	Only ignore.Patterns
	// Progress is called from many goroutines as bytes arrive.
	Progress func(done, total int64)
}

// Outcome says what a restore did.
type Outcome string

// The outcomes of a restore that succeeded.
const (
	// Restored means that the checkpoint was fetched, verified and put in place.
	Restored Outcome = "restored"
	// NothingSaved means that the store has no checkpoint yet.
	NothingSaved Outcome = "nothing_saved"
	// UpToDate means that `path` already matched the checkpoint.
	UpToDate Outcome = "up_to_date"
	// KeptLocal means that `path` was left as it is, because it holds newer work or `--keep-local` was given.
	KeptLocal Outcome = "kept_local"
)

// RestoreResult describes a restore. All but its Outcome is meaningful after an error too.
type RestoreResult struct {
	Outcome    Outcome
	Checkpoint Checkpoint
	// Files and Bytes measure the part of Checkpoint that was asked for, and Fetched
	// the bytes of that which Path did not have already.
	Files          int
	Bytes, Fetched int64
	// Missing counts the files of Checkpoint that a Path which was kept does not have.
	Missing int
	// RolledBack says that Checkpoint is not the latest, and that a person chose it.
	RolledBack bool
	// OtherSource is the path that Checkpoint was uploaded from, if that is not Path.
	OtherSource string
	// Damage lists what was passed over on the way to Checkpoint.
	Damage []error
	// Warnings say what is not as it was, or could not be noted.
	Warnings   []string
	MovedAside *MovedAside
	Unfinished *Unfinished
	// EarlierAside lists the folders that earlier restores left, even one that was cut.
	EarlierAside []string
	Elapsed      time.Duration
}

// Refusals that callers tell apart with errors.Is.
var (
	// ErrNewerLocal means that Path holds newer work that does not come from the checkpoint.
	ErrNewerLocal = errors.New("newer local work")
	// ErrNoMatch means that RestoreOptions.Only asks for what the checkpoint lacks.
	ErrNoMatch = errors.New("matches no file")
	// ErrLostMount means that a disk which held part of the work is not mounted below Path.
	ErrLostMount = errors.New("is missing")
)
