// Package live saves a folder that is alive. The store gets the folder as it stood at one moment,
// less any save that was evidently unfinished.
//
// A save has three steps. It follows the job, and sends each file as it is closed, until nothing is
// worth waiting for. It takes a moment, and sends what is left of that. Then it reads all the
// evidence again, and either commits or goes back to the first step.
package live

import (
	"context"
	"errors"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
)

// Errors of a Store.
var (
	ErrEmpty = errors.New("nothing to upload")
	// ErrOvertaken says that the Store has to be opened again, and may then lack what it had.
	ErrOvertaken = errors.New("objects that this upload built on are no longer kept")
)

// Store is one upload, as far as a save needs to know it. A method whose ctx ends can be called again.
type Store interface {
	// IsCommitted reports whether the last commit has this very version of a file. It needs no Open.
	IsCommitted(t *tree.Tree, e *index.Entry) bool
	// Open prepares for the rest, unless that is done. It refuses a tree that must not be committed.
	Open(ctx context.Context, t *tree.Tree) error
	// Committed returns the entries of the checkpoint that the folder last matched, or none.
	Committed(ctx context.Context) ([]index.Entry, error)
	CommittedSize() int64
	// CommittedMayMix is the MayMix of that checkpoint.
	CommittedMayMix() bool
	// IsAppended reports whether a file begins with its committed version.
	IsAppended(v *tree.Version, old *index.Entry) bool

	// Send starts these files on their way, passing over those that change.
	Send(ctx context.Context, files []*tree.Version) error
	// Await returns once none of these files and parts is on its way any more.
	Await(ctx context.Context, files []index.Entry, parts []tree.Part) error
	// Has reports whether a file is in the store or on its way, and whether it has arrived. HasPart does for a part.
	Has(e *index.Entry) (has, arrived bool)
	HasPart(tree.Part) (has, arrived bool)
	// Forget has a version read again.
	Forget(e *index.Entry)

	// Commit makes a checkpoint of files that have all arrived.
	Commit(ctx context.Context, c Commit) error
	// Remember keeps Marks for later saves, and for a restore.
	Remember(t *tree.Tree, marks Marks)
	// Show says what the save is at: its tree, which may be nil, and what it waits for, if anything.
	Show(t *tree.Tree, awaited string)
}

// Commit is a moment that is to become a checkpoint.
type Commit struct {
	Tree  *tree.Tree
	Taken time.Time
	// IsLast is false if the save goes on afterwards.
	IsLast bool
	Outcome
}

// Marks are the stamps of the files that must not be committed as they are.
type Marks struct {
	// Failed ones were written by a save that went wrong, and Requests by an ask.
	Failed, Requests tree.Stamps
	// The others are for a restore. Followers are the rest of the failed saves, and HalfSave
	// is a save that stopped between two files, with the file that shows it.
	Followers, HalfSave tree.Stamps
}

// Outcome is what there is to say of a commit, beside its size.
type Outcome struct {
	// IsConfirmed says that it holds the save that the job has confirmed, with the files Evidence.
	IsConfirmed bool
	Evidence    []string
	HeldBack    []unfinished.File
	// Shortfall, if set, says why the result cannot be ok, apart from the ask. It is graver with IsFailure.
	Shortfall string
	IsFailure bool
	// MayMix says that some of its files may be half of a save in place.
	MayMix bool
	// Paused is for how long the job was held.
	Paused time.Duration
}

// Options describe one save. With none, it waits for nothing.
type Options struct {
	// Evidence is the pattern of the file that shows a save, and Watch that of `watch`. Either may be "".
	Evidence, Watch string
	// Passed is that of unfinished.Watched.
	Passed string
	// SavedWith has the names beside the file of Watch that earlier saves wrote, and nothing else did.
	SavedWith []string
	// Count is how many files of Evidence a save has, if that is known. ExitCodes are those that mean saved.
	Count     int
	ExitCodes []int
	// Ask is nil if the job is not asked. IsWatched says that a new file of Watch has started the save.
	Ask       *Ask
	IsWatched bool
	// Deadline, if set, gives the time of the cut. Patience bounds the wait for a save under way.
	Deadline func() time.Time
	Patience time.Duration
	// IsEvent says that the VM is about to go, so the job's last work matters more than its not being held up.
	IsEvent bool
	// IsExact says that the folder is wanted as it is, whatever in it looks unfinished.
	IsExact bool
	// HasCopy adds that tree.JobFolder holds all that matters, so that a file which cannot be taken is no loss.
	HasCopy bool
	// IsPrompt waits for no file that is being written, and takes it for no loss to hold one back.
	IsPrompt bool
	// Room has watched the disk, if it is set.
	Room *Room
	// ScratchDir is for copies that do not fit in memory.
	ScratchDir string
	// OnClosed, if set, is told of each large file that is sent ahead of the moment. It must not block.
	OnClosed func(path string)
}
