package folder

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
)

const (
	// scratchName is the folder, in the store's own, that holds drafts and locks.
	scratchName = ".spot-agent-tmp"
	draftPrefix = scratchName + "-"
	// A draft that has not grown for staleAfter is removed. Its writer, if it lives, starts
	// again, so a wrong clock costs only time.
	staleAfter    = time.Hour
	sweepInterval = 10 * time.Minute
	maxSwept      = 10_000
	// syncEvery keeps each sync of a large file short, so that a slow disk is not taken for a dead one.
	syncEvery = 64 << 20
)

func newDraft(in *confine.Path) entry { return entry{in, draftPrefix + rand.Text()} }

// writeDraft leaves a synced and closed file with want's bytes at draft. It sets the
// file's time if modified is not zero. The caller removes it, even after a failure.
func (c *call) writeDraft(draft entry, want store.Object, src io.ReaderAt, access store.Access, modified time.Time) (err error) {
	var fd int
	err = draft.do("create", func() (err error) {
		fd, err = unix.Openat(draft.in.Fd(), draft.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), draft.String())
	defer func() {
		if closeErr := file.Close(); err == nil {
			err = closeErr
		}
	}()
	if err := c.fill(file, want, src); err != nil {
		return err
	}
	if !modified.IsZero() {
		// Without the right to, the file keeps the filesystem's coarser time.
		_ = os.Chtimes(fmt.Sprint("/proc/self/fd/", fd), modified, modified)
	}
	if err := give(file, access); err != nil {
		return err
	}
	return c.disk.sync(file)
}

func (c *call) fill(file *os.File, want store.Object, src io.ReaderAt) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	var got store.Object
	for got.Size < want.Size {
		chunk := buf[:min(int64(len(buf)), want.Size-got.Size)]
		err := c.inCaller(func() error {
			n, err := src.ReadAt(chunk, got.Size)
			if n == len(chunk) {
				return nil
			} else if errors.Is(err, io.EOF) {
				return fmt.Errorf("%w: the source has %d bytes, expected %d", store.ErrCorrupt, got.Size+int64(n), want.Size)
			}
			return err
		})
		if err == nil {
			_, err = file.Write(chunk)
		}
		got.Size, got.CRC = got.Size+int64(len(chunk)), got.CRC.Update(chunk)
		if err == nil && got.Size%syncEvery == 0 {
			err = c.disk.sync(file)
		}
		if err != nil {
			return err
		}
	}
	return compare(got, want)
}

// draftFolder makes an empty folder at draft, and opens it.
func (c *call) draftFolder(draft entry, access store.Access) (*confine.Path, error) {
	err := draft.do("mkdir", func() error { return unix.Mkdirat(draft.in.Fd(), draft.name, 0o700) })
	if err != nil && !isOccupied(err) { // as after a request that was sent twice
		return nil, err
	}
	var fd int
	err = draft.do("open", func() (err error) {
		fd, err = unix.Openat(draft.in.Fd(), draft.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), draft.String())
	defer folder.Close()
	// A user may have swapped it for another folder by now, and gains nothing from an empty one.
	if names, _ := folder.Readdirnames(1); len(names) > 0 {
		return nil, errVanished
	}
	if err := give(folder, access); err != nil {
		return nil, err
	}
	return draft.enter()
}

// makeFolder opens the folder e. A new one is drafted in scratch, so that it never
// has its name without its owner.
func (c *call) makeFolder(e entry, scratch *confine.Path, access store.Access) (*confine.Path, error) {
	if folder, err := e.enter(); !errors.Is(err, os.ErrNotExist) {
		return folder, err
	}
	if err := e.in.Allows(confine.Write | confine.Enter); err != nil {
		return nil, err
	}
	draft := newDraft(scratch)
	defer c.disk.unlink(draft, unix.AT_REMOVEDIR) //nolint:errcheck // gone, if all went well
	made, err := c.draftFolder(draft, access)
	if err != nil {
		return nil, err
	}
	_ = made.Close()
	if err = c.disk.rename(draft, e, unix.RENAME_NOREPLACE); errors.Is(err, unix.EINVAL) {
		// NFS has no such flag. This can only replace an empty folder, whose maker starts again.
		err = c.disk.rename(draft, e, 0)
	}
	if err != nil && !isOccupied(err) {
		return nil, err
	}
	return e.enter()
}

// sweep removes what dead writers have left, unless it has done so lately.
func (c *call) sweep(scratch *confine.Path) {
	now, last := time.Now(), c.lastSweep.Load()
	if last != nil && now.Sub(*last) < sweepInterval || !c.lastSweep.CompareAndSwap(last, &now) {
		return
	}
	for _, name := range namesIn(scratch, maxSwept) {
		left := entry{scratch, name}
		if stat, err := left.stat(); err == nil && strings.HasPrefix(name, draftPrefix) && now.Sub(time.Unix(stat.Mtim.Unix())) > staleAfter {
			c.discard(left)
		}
	}
}

// discard removes a draft, or a folder of drafts.
func (c *call) discard(draft entry) {
	if err := c.disk.unlink(draft, 0); err == nil || isGone(err) {
		return
	}
	if folder, err := draft.enter(); err == nil {
		defer folder.Close()
		for _, name := range namesIn(folder, maxSwept) {
			if strings.HasPrefix(name, draftPrefix) {
				_ = c.disk.unlink(entry{folder, name}, 0)
			}
		}
	}
	_ = c.disk.unlink(draft, unix.AT_REMOVEDIR)
}
