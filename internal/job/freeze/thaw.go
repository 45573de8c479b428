package freeze

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/ui/humanize"
)

const (
	// firstPID leaves those below it to init and criu, which have theirs before a thaw.
	firstPID = 1000
	// A thaw has thawTime, and what its image takes at slowDisk.
	thawTime, slowDisk = 2 * time.Minute, 10 << 20
)

// Prepare comes before a start or a thaw. It checks the image and all that the image depends on,
// and keeps a copy of the folder, since the job is about to change that. Its error is a Refusal.
func (f *Freezer) Prepare(note func(format string, args ...any)) error {
	if f.image == nil {
		f.keepFirstFolder(note)
	} else if err := f.prepareImage(note); err != nil {
		return Refusal{err}
	}
	f.sweepCopies()
	f.sweepPacks()
	f.Tidy()
	if !f.HasProcesses() {
		return setLastPID(firstPID)
	}
	return nil
}

func setLastPID(pid int) error {
	return os.WriteFile(lastPIDFile, []byte(strconv.Itoa(max(pid, firstPID))), 0)
}

// keepFirstFolder lets a job that leaves off with no image start over as it first did.
func (f *Freezer) keepFirstFolder(note func(string, ...any)) {
	im := f.newImage()
	im.RanOn = true
	draft, err := f.newDraft()
	if err == nil {
		defer draft.Close()
		// The listing alone still tells what the job has added, and stops a start beside what it has changed.
		if err = f.copyFolder(im, nil); err != nil {
			note("there is no copy of the folder as it is now: %v", err)
			_, err = f.list(context.Background(), im, nil, copyNone)
		}
	}
	if err == nil {
		err = f.commit(draft, im)
	}
	if err != nil {
		f.discard(jobdir.Draft)
		note("there is no record of the folder as it is now: %v", err)
	}
}

func (f *Freezer) copyFolder(im *image, written map[string]bool) error {
	if _, err := f.list(context.Background(), im, written, copyAll); err != nil {
		return err
	}
	return durable.Sync(durable.Holding([]string{f.Folder}), nil)
}

func (f *Freezer) prepareImage(note func(string, ...any)) error {
	im := f.image
	switch {
	case string(im.Folder) != f.Folder:
		return fmt.Errorf("its image was made in %s, and cannot move to %s", im.Folder, f.Folder)
	case im.UID != f.UID:
		return fmt.Errorf("its image was made as user %d, and its `user` is %d here", im.UID, f.UID)
	case im.Command != f.Command:
		return fmt.Errorf("its image is of another `run` or `dir` than the config has now")
	}
	dir, err := f.dir.Enter(jobdir.Image, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	if f.HasProcesses() {
		if err := f.verify(im.Processes, dir); err != nil {
			return err
		} else if err := f.matchOutside(note); err != nil {
			return err
		}
	} else {
		note("it was cut before its first image, so it starts from its beginning")
	}
	if err := f.matchFolder(note); err != nil {
		return err
	}
	written := map[string]bool{}
	for _, was := range im.Files {
		written[string(was.Path)] = was.IsWritten
	}
	// Without the copies the image stays as it is, and is refused once the job has changed a file that has none.
	copied := *im
	if err := f.copyFolder(&copied, written); err == nil {
		*im = copied
	} else {
		note("until its next image, a VM that fails with no notice cannot be made good: %v", err)
	}
	im.RanOn = true
	return dir.WriteJSON(manifestName, im, 0o600)
}

// Thaw follows Prepare. output stands in for the job's stdout and stderr. Its error is a Refusal.
func (f *Freezer) Thaw(output []*os.File) (root int, ended <-chan syscall.WaitStatus, err error) {
	p := f.image.Processes
	held, err := f.dir.Open(".")
	if err != nil {
		return 0, nil, Refusal{err}
	}
	defer held.Close()
	dir, err := f.newDraft()
	if err == nil {
		defer f.Tidy()
		defer dir.Close()
		err = errors.Join(f.layOut(p, ownPath(held)), f.unpackPrivate())
	}
	if err != nil {
		return 0, nil, Refusal{err}
	}
	flags := []string{"--restore-detached", "--restore-sibling"}
	for i, name := range p.Output {
		flags = append(flags, "--inherit-fd", fmt.Sprintf("fd[%d]:%s", 3+i, name))
	}
	ctx, cancel := context.WithTimeout(context.Background(), thawTime+time.Duration(p.Bytes/slowDisk)*time.Second)
	defer cancel()
	f.root, ended = p.Root, f.reaper.Await(p.Root)
	err = f.runCriu(ctx, call{
		verb: "restore", images: dir, flags: flags, files: output, keepsConnections: p.KeepsConnections,
		step: "pre-resume", hook: func() error {
			err := errors.Join(f.checkHeld(p.Held), setLastPID(p.LastPID))
			if err != nil {
				f.kill() // at this step criu goes on after a hook that has failed
			}
			return err
		},
	})
	if err != nil {
		return 0, nil, Refusal{fmt.Errorf("%s", humanize.Join("; ", err.Error(), p.Machine.against(thisMachine())))}
	}
	return p.Root, ended, nil
}

// Taken is when the image was made.
func (f *Freezer) Taken() time.Time { return f.image.Taken }
