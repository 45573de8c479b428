package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/fsutil/confine"
)

const soloLockPoll = 50 * time.Millisecond

// heldBy is the error of a lock that the process with this ID has.
type heldBy int32

func (pid heldBy) Error() string { return fmt.Sprintf("pid %d", int32(pid)) }

// tryLock takes a POSIX lock, which unlike flock's is not shared with a command that
// was forked just as the agent died.
func tryLock(path string) (unlock func(), err error) {
	file, err := confine.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err = unix.FcntlFlock(file.Fd(), unix.F_SETLK, &lock); err == nil {
		return sync.OnceFunc(func() { _ = file.Close() }), nil
	}
	defer file.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		_ = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock)
		return nil, heldBy(lock.Pid)
	}
	return nil, err
}

// lockRuntimeDir takes the daemon's lock.
func lockRuntimeDir(dir string) (unlock func(), err error) {
	unlock, err = tryLock(filepath.Join(dir, "lock"))
	if holder, held := errors.AsType[heldBy](err); held {
		return nil, fmt.Errorf("%w with runtime_dir %s (%v)", control.ErrAlreadyRunning, dir, holder)
	}
	return unlock, err
}

// takeRuntimeDir is lockRuntimeDir that waits for a stand-in to make way.
func (d *Daemon) takeRuntimeDir(ctx context.Context) (unlock func(), err error) {
	dir := string(d.config.current().RuntimeDir)
	unlock, err = lockRuntimeDir(dir)
	if !errors.Is(err, control.ErrAlreadyRunning) || d.yield != nil {
		return unlock, err
	}
	asking, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	if control.AskToYield(asking, dir) != nil {
		return unlock, err
	}
	d.log.Info("taking over from a `job exec` that has stood in for the daemon")
	for errors.Is(err, control.ErrAlreadyRunning) && async.Sleep(ctx, soloLockPoll/5) == nil {
		d.supervisor.askForTime(time.Minute) // it may be in the middle of an upload
		unlock, err = lockRuntimeDir(dir)
	}
	return unlock, err
}

// IsRunning reports whether another process is the daemon of runtimeDir. It does not wake that.
// In the daemon's own process it would drop the lock.
func IsRunning(runtimeDir string) bool {
	file, err := confine.OpenFile(filepath.Join(runtimeDir, "lock"), os.O_RDONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// awaitSoloLock takes the lock that a save or a rehearsal holds while it runs with no daemon.
func (d *Daemon) awaitSoloLock(ctx context.Context) (unlock func(), err error) {
	dir := string(d.config.current().RuntimeDir)
	for first := true; ; first = false {
		unlock, err := tryLock(filepath.Join(dir, "solo.lock"))
		holder, held := errors.AsType[heldBy](err)
		if err == nil {
			return unlock, nil
		} else if !held {
			return nil, fmt.Errorf("cannot use runtime_dir to keep other runs away; try sudo, or set it to a folder of this user: %w", err)
		}
		if first {
			d.log.WithField("pid", int32(holder)).Warn("waiting for a save or a rehearsal that runs with no daemon")
		}
		if async.Sleep(ctx, soloLockPoll) != nil {
			return nil, fmt.Errorf("another save or a rehearsal (%v) has not ended", holder)
		}
	}
}

// awaitSoloRuns lets those end that began before this daemon's socket was there. Later
// ones find the socket.
func (d *Daemon) awaitSoloRuns(ctx context.Context) {
	if unlock, err := d.awaitSoloLock(ctx); err == nil {
		unlock()
	}
}
