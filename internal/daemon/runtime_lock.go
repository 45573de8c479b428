package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spot-agent/internal/daemon/control"
	"spot-agent/internal/fsutil/confine"
)

// lockRuntimeDir takes a POSIX lock, which unlike flock's is not shared with a
// command that was forked just as the agent died.
func lockRuntimeDir(dir string) (unlock func(), err error) {
	file, err := confine.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err = unix.FcntlFlock(file.Fd(), unix.F_SETLK, &lock); err == nil {
		return func() { _ = file.Close() }, nil
	}
	defer file.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		_ = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock)
		return nil, fmt.Errorf("%w with runtime_dir %s (pid %d)", control.ErrAlreadyRunning, dir, lock.Pid)
	}
	return nil, err
}
