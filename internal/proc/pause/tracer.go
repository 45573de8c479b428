package pause

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
)

const (
	// tracerName is the name under which the program runs as the tracer.
	tracerName = "spot-agent-pause"
	// killGrace is how long after a pause's limit the kernel kills a tracer that still holds it.
	killGrace = time.Second
	// lookInterval is how often a thread that has not stopped is looked at. One that stops says so.
	lookInterval = 500 * time.Microsecond
)

// request asks for a pause, or with no Limit for its end. Each gets one reply.
type request struct {
	Processes    []proc.Process
	WithChildren bool
	Limit        time.Duration
}

type reply struct {
	Failure string
	// Busy says that the failure will pass: another pause holds one of the processes.
	Busy   bool
	Held   time.Duration
	Lapsed bool
}

// Any program that links this package can be its own tracer, tests too.
func init() {
	if len(os.Args) == 1 && os.Args[0] == tracerName {
		runtime.LockOSThread() // the kernel takes requests only from the thread that seized
		// A signal to the agent's whole service must leave it the means for its last save.
		signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGPIPE)
		_ = os.WriteFile("/proc/self/comm", []byte(tracerName), 0)
		requests := make(chan request, 1)
		go decodeInto(requests, os.Stdin)
		t := tracer{requests: requests, replies: json.NewEncoder(os.Stdout), threads: newThreads(), fuse: newFuse()}
		t.serve()
		os.Exit(0)
	}
}

// decodeInto closes the channel when the other side has gone.
func decodeInto[T any](messages chan<- T, from io.Reader) {
	defer close(messages)
	for decoder := json.NewDecoder(from); ; {
		var message T
		if decoder.Decode(&message) != nil {
			return
		}
		messages <- message
	}
}

// tracer is the child's side of a Pauser.
type tracer struct {
	requests <-chan request
	replies  *json.Encoder
	threads  *threads
	fuse     fuse
}

func (t *tracer) reply(r reply) { _ = t.replies.Encode(r) }

// serve returns when the agent has gone.
func (t *tracer) serve() {
	exempt := lineage()
	t.reply(reply{})
	var last reply
	for {
		select {
		case <-t.threads.changed:
			t.threads.tend() // one that was in the kernel throughout its pause has come out
		case r, ok := <-t.requests:
			if !ok {
				t.leave()
				return
			} else if r.Limit == 0 {
				t.reply(last)
			} else {
				last = t.pause(r, exempt)
			}
		}
	}
}

// pause sees one pause through, and returns what there is to say of its end.
func (t *tracer) pause(r request, exempt ancestry) reply {
	began, overdue := time.Now(), time.After(r.Limit)
	t.fuse.set(r.Limit + killGrace)
	release := func() reply {
		t.threads.releaseAll()
		t.fuse.set(0)
		return reply{Held: time.Since(began)}
	}
	fail := func(err error) reply {
		end := release()
		t.reply(reply{Failure: err.Error(), Busy: errors.Is(err, errBusy), Held: end.Held})
		return end
	}
	// Only a thread that runs can start another. So all are found by a search that follows their stop.
	for job, wasStill := newSearch(r, exempt), false; ; {
		grew, err := job.seizeNew(t.threads)
		if err != nil {
			return fail(err)
		}
		moving := t.threads.findMoving()
		if moving == nil && wasStill && !grew {
			break
		}
		wasStill = moving == nil
		for moving != nil || time.Since(began) >= r.Limit {
			select {
			case <-t.threads.changed:
			case <-time.After(lookInterval):
			case <-overdue:
				return fail(tooSlow(moving, r.Limit))
			case <-t.requests:
				end := fail(errors.New("the pause was called off"))
				t.reply(end)
				return end
			}
			moving = t.threads.findMoving()
			wasStill = moving == nil
		}
	}
	t.reply(reply{})
	for {
		select {
		case <-t.threads.changed:
			t.threads.tend()
		case <-overdue:
			end := release()
			end.Lapsed = true
			return end
		case <-t.requests:
			end := release()
			t.reply(end)
			return end
		}
	}
}

func tooSlow(moving *thread, limit time.Duration) error {
	if moving == nil {
		return fmt.Errorf("the job could not be paused within %v", limit)
	}
	return fmt.Errorf("%s could not be paused within %v: it has not come out of a write or another system call", moving.process, limit)
}

// leave gives threads that are about to stop the time to, so that their calls are
// restarted. The kernel lets go of the others at the exit.
func (t *tracer) leave() {
	for overdue := time.After(killGrace); len(t.threads.byID) > 0; t.threads.tend() {
		select {
		case <-t.threads.changed:
		case <-overdue:
			return
		}
	}
}

// fuse is a timer with which the kernel kills the tracer, even one that is stopped or stuck.
type fuse int32

func newFuse() fuse {
	event := struct {
		value          uint64
		signal, notify int32
		_              [48]byte
	}{signal: int32(unix.SIGKILL)}
	id := fuse(-1) // if there is no timer to be had, the tracer's own clock is left
	_, _, _ = unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&id)))
	return id
}

// set with zero puts it out.
func (f fuse) set(after time.Duration) {
	when := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(after))}
	_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(f), 0, uintptr(unsafe.Pointer(&when)), 0, 0, 0)
}
