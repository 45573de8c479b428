package pause

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
)

// thread is one that the tracer has seized.
type thread struct {
	id      int
	process proc.Process
	// wanted is false once it is to be let go, which the kernel allows only while it is stopped.
	wanted  bool
	stopped bool
	restart restart
}

// threads are all that the tracer has seized.
type threads struct {
	byID map[int]*thread
	// changed hears that one has stopped or ended.
	changed chan struct{}
	seized  chan struct{}
}

func newThreads() *threads {
	all := &threads{byID: map[int]*thread{}, changed: make(chan struct{}, 1), seized: make(chan struct{}, 1)}
	go all.reap()
	return all
}

// reap hands a process that has ended on to its real parent. It has a thread of its own:
// a seize waits for an exec, and the exec waits until the threads that it killed are reaped.
func (all *threads) reap() {
	for range all.seized {
		for {
			if _, err := unix.Wait4(-1, nil, unix.WALL, nil); err != nil && !errors.Is(err, unix.EINTR) {
				break
			}
			nudge(all.changed)
		}
	}
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// seize tells a thread to stop, and reports whether it had not been told before.
func (all *threads) seize(process proc.Process, id int) (isNew bool, err error) {
	// An exec gives the first thread's ID to another, so the kernel is asked whether it is still ours.
	if known := all.byID[id]; known != nil && known.isSeized() {
		isNew, known.wanted, known.process = !known.wanted, true, process
		return isNew, nil
	}
	delete(all.byID, id)
	if err := ptrace(unix.PTRACE_SEIZE, id, 0); err != nil {
		return false, err
	}
	// The ID may have passed to another process since it was listed.
	t := &thread{id: id, process: process, wanted: !errors.Is(unix.Tgkill(process.PID, id, 0), unix.ESRCH)}
	t.restart.prepare(t)
	_ = ptrace(unix.PTRACE_INTERRUPT, id, 0)
	all.byID[id] = t
	nudge(all.seized)
	return true, nil
}

// tend deals with the threads that have stopped or ended since the last call.
func (all *threads) tend() {
	for id, t := range all.byID {
		if !t.stopped {
			t.noticeStop()
		}
		if t.stopped && !t.wanted {
			t.restart.beforeRelease(t)
			if ptrace(unix.PTRACE_DETACH, id, 0) == nil {
				delete(all.byID, id)
				continue
			}
			t.stopped = false // it was killed
		}
		if !t.stopped && !t.isSeized() {
			delete(all.byID, id)
			// It has ended, unless an exec has given it the first thread's ID.
			if heir := (&thread{id: t.process.PID, process: t.process, wanted: t.wanted}); heir.isSeized() {
				if known := all.byID[heir.id]; known != nil {
					heir, known.stopped = known, false
				}
				all.byID[heir.id] = heir
				nudge(all.changed)
			}
		}
	}
}

// findMoving returns a thread that could still write, or nil.
func (all *threads) findMoving() *thread {
	all.tend()
	for _, t := range all.byID {
		if t.wanted && !t.stopped && !t.cannotWrite() {
			return t
		}
	}
	return nil
}

func (all *threads) releaseAll() {
	for _, t := range all.byID {
		t.wanted = false
	}
	all.tend()
}

// isSeized asks by interrupting it again, which changes nothing before its release.
func (t *thread) isSeized() bool { return ptrace(unix.PTRACE_INTERRUPT, t.id, 0) == nil }

func (t *thread) noticeStop() {
	var why unix.Siginfo
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(t.id), 0, uintptr(unsafe.Pointer(&why)), 0, 0); errno != 0 {
		return
	}
	t.stopped = why.Code>>8 == unix.PTRACE_EVENT_STOP
	t.restart.atStop(t)
	if !t.stopped {
		// A signal came first. It is passed on at once, since it would be lost if the tracer
		// were killed. The thread stops again before its handler's first instruction.
		_ = ptrace(unix.PTRACE_INTERRUPT, t.id, 0)
		_ = ptrace(unix.PTRACE_CONT, t.id, uintptr(why.Signo))
	}
}

func ptrace(request, id int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(id), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
