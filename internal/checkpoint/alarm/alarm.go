// Package alarm says when to look for new files that match a pattern: at once after the
// kernel has reported a change there, and then less and less often. Only the look tells what
// is new, so a change that the kernel keeps quiet about is found late, but is found.
package alarm

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
)

const (
	// The pause between two looks grows by a quarter from shortestPause, until the next change.
	// A file counts as whole only once it has been left alone for a while.
	shortestPause = 50 * time.Millisecond
	// longestPause is for where the kernel reports changes, and longestDeafPause for where
	// it does not: another machine's writes to NFS, or any once inotify's limits are reached.
	longestPause, longestDeafPause = time.Minute, 2 * time.Second
	// Where looks are slow, a pause is at least restFactor times as long as one, and may grow
	// to idleFactor or deafIdleFactor times. So they take a bounded share of a core.
	restFactor, idleFactor, deafIdleFactor = 9, 5000, 50
	// slowestLook keeps one stall of the disk from putting the next look off for hours.
	slowestLook = 500 * time.Millisecond
)

// Alarm is for one goroutine, which calls Arm, looks, and then calls Wait.
type Alarm struct {
	parts []string
	// These descriptors are -1 if they could not be had. mountTable reports a new mount, which inotify does not.
	inotify, mountTable, interrupt int

	watches map[int]wanted
	// deaf says that some changes would not be reported.
	deaf bool
	// stale says that the folders may have changed since they were watched.
	stale bool
	armed time.Time
	pause time.Duration
}

// New takes an absolute pattern, as filepath.Match does. Close the Alarm after use.
func New(pattern string) *Alarm {
	a := &Alarm{parts: strings.FieldsFunc(pattern, func(r rune) bool { return r == '/' }), pause: shortestPause, stale: true}
	a.inotify = orNone(unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK))
	a.mountTable = orNone(unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0))
	a.interrupt = orNone(unix.Eventfd(0, unix.EFD_CLOEXEC))
	return a
}

func orNone(fd int, err error) int {
	if err != nil {
		return -1
	}
	return fd
}

// Close ends all watches.
func (a *Alarm) Close() {
	for _, fd := range []int{a.inotify, a.mountTable, a.interrupt} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

// Arm watches the folders as they are now. Any change from here on ends the next Wait.
func (a *Alarm) Arm() {
	a.armed = time.Now()
	if a.drain(); !a.stale && !a.deaf {
		return
	}
	earlier := a.watches
	a.stale = false
	a.watchAll()
	for descriptor := range earlier {
		if _, kept := a.watches[descriptor]; !kept {
			_, _ = unix.InotifyRmWatch(a.inotify, uint32(descriptor))
		}
	}
}

// Wait returns when it is time for the next look, after limit if that is not 0, or once ctx has ended.
func (a *Alarm) Wait(ctx context.Context, limit time.Duration) {
	began := time.Now()
	look := min(began.Sub(a.armed), slowestLook)
	longest := max(longestPause, idleFactor*look)
	if a.deaf || a.interrupt < 0 {
		longest = max(longestDeafPause, deafIdleFactor*look)
	}
	pause := min(a.pause, longest)
	a.stale = a.stale || pause == longest // a symlink may lead elsewhere by now
	if a.pause = pause + pause/4; limit > 0 {
		pause = min(pause, limit)
	}
	if a.awaitChange(ctx, began.Add(pause)) {
		a.noteChange()
	}
	_ = async.Sleep(ctx, time.Until(began.Add(max(restFactor*look, shortestPause))))
}

func (a *Alarm) noteChange() { a.pause, a.stale = shortestPause, true }

func (a *Alarm) awaitChange(ctx context.Context, until time.Time) (changed bool) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_, _ = unix.Write(a.interrupt, binary.NativeEndian.AppendUint64(nil, 1))
	})
	defer func() {
		if !stop() {
			<-interrupted // before Close can free the descriptor for another use
		}
	}()
	for ctx.Err() == nil && time.Now().Before(until) {
		fds := []unix.PollFd{
			{Fd: int32(a.mountTable), Events: unix.POLLPRI}, {Fd: int32(a.inotify), Events: unix.POLLIN}, {Fd: int32(a.interrupt), Events: unix.POLLIN},
		}
		_, err := unix.Poll(fds, int(time.Until(until).Milliseconds())+1)
		switch {
		case fds[0].Revents != 0, fds[1].Revents != 0 && a.drain():
			return true
		case fds[1].Revents != 0, err != nil && !errors.Is(err, unix.EINTR):
			// A log that is opened for each line must not wake the agent for each.
			_ = async.Sleep(ctx, min(2*shortestPause, time.Until(until)))
		}
	}
	return false
}

// drain reads the kernel's reports, and says whether any of them matters.
func (a *Alarm) drain() (matters bool) {
	var buffer [4096]byte
	// The bound is for a job that writes faster than this reads.
	for range 256 {
		n, err := unix.Read(a.inotify, buffer[:])
		if err != nil {
			break
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			descriptor, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
			name := strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00")
			want, watched := a.watches[int(descriptor)]
			matters = matters || mask&unix.IN_Q_OVERFLOW != 0 || watched && want.includes(name)
			rest = rest[end:]
		}
	}
	if matters {
		a.noteChange()
	}
	return matters
}
