// Package freeze dumps a job's processes with criu, and thaws them. It runs in the job's init, as PID 1
// of the job's own namespaces: criu then has no mounts to save, and no PID is taken.
//
// An image lists the job's folder as it stood in the dump, and is thawed beside nothing else. A job that
// runs on past its image has a copy of that folder kept with it, so that the two come back together.
package freeze

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/job/jobdir"
)

// Setup describes the job.
type Setup struct {
	Criu string
	// Job is its name, and Folder its `path`.
	Job, Folder string
	Exclude     ignore.Patterns
	// Scratch is on this VM's disk, and holds the job's /tmp and criu's logs.
	Scratch string
	// Shared are the paths that the job must see even if they lie in /tmp or /dev/shm.
	Shared []string
	// Command tells this job's command and user from any other.
	Command string
	UID     uint32
	// Force thaws beside files that have changed.
	Force bool
	// IsProbe keeps no copy of the program.
	IsProbe bool
}

// Reaper is init, which alone may wait for its children.
type Reaper interface {
	// Start starts a child, and Await takes one on. Both bring its status.
	Start(args []string, attr *syscall.ProcAttr) (pid int, ended <-chan syscall.WaitStatus, err error)
	Await(pid int) <-chan syscall.WaitStatus
}

// Freezer serves one life of a job, from its start or thaw to its end. It is not safe for concurrent use.
type Freezer struct {
	Setup
	reaper Reaper
	// dir is jobdir.Frozen, and scratch Setup.Scratch. The job's mounts hide both.
	dir     *jobdir.Dir
	scratch *os.Root
	// shown lists the mounts that bring Shared into the job's /tmp and /dev/shm.
	shown []string

	// image is nil if there is none.
	image *image
	// copied has the files of the folder that have a copy, and seen those outside it, as they were last read.
	copied map[text]file
	seen   map[text]outsideFile

	// root is the top of the job's processes, and pipes are the names of its stdout and stderr.
	root  int
	pipes []string
}

// Result describes an image that is durable.
type Result struct {
	Processes int
	// NewBytes is the part of Bytes that the image before did not have.
	Bytes, NewBytes int64
	// Took is from the start of the dump to the end of the sync.
	Took time.Duration
	// IsFinal says that the job has ended with it.
	IsFinal bool
	// Connections counts those that a thaw will find closed.
	Connections int
	// Outside lists the files that the job is writing, and that are not saved with its folder.
	Outside []string
}

// Enter reads the image, if there is one, and gives this process the job's mounts.
func Enter(setup Setup, reaper Reaper) (_ *Freezer, err error) {
	f := &Freezer{Setup: setup, reaper: reaper}
	if err := isolateMounts(); err != nil {
		return nil, err
	}
	if err := f.openDir(); err != nil {
		return nil, err
	}
	if f.scratch, err = os.OpenRoot(f.Scratch); err != nil {
		return nil, err
	}
	if err := f.loadImage(); err != nil {
		return nil, Refusal{err}
	}
	if f.HasProcesses() {
		f.Shared = plain(f.image.Shared)
	}
	if err := f.mountPrivate(); err != nil {
		return nil, fmt.Errorf("cannot give the job a /tmp and a /dev/shm of its own: %w", err)
	}
	return f, nil
}

// openDir forgets all that it knew of what is there.
func (f *Freezer) openDir() error {
	own, err := jobdir.Create(f.Folder, f.Job)
	if err != nil {
		return err
	}
	defer own.Close()
	dir, err := own.Enter(jobdir.Frozen, 0o700)
	if err == nil {
		f.dir, f.image, f.copied, f.seen = dir, nil, map[text]file{}, map[text]outsideFile{}
	}
	return err
}

// Refusal is an image that cannot be used. It is kept.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// HasProcesses reports whether the job is to be thawed, and not started.
func (f *Freezer) HasProcesses() bool { return f.image != nil && f.image.Processes != nil }

// Follow says which processes are the job's, and which pipes it writes to.
func (f *Freezer) Follow(root int, output []*os.File) (err error) {
	f.root, f.pipes = root, make([]string, len(output))
	for i := 0; i < len(output) && err == nil; i++ {
		f.pipes[i], err = os.Readlink(ownPath(output[i]))
	}
	return err
}

// ownPath names an open file for this process and for criu, which has the same /proc.
func ownPath(file *os.File) string { return fmt.Sprintf("/proc/1/fd/%d", file.Fd()) }
