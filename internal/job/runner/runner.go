// Package runner runs one life of a job's command, from its start or thaw to its end.
//
// The command runs below a process of the agent's, its init. That adopts whatever the command leaves
// behind, copies its output, and kills it all if its own parent dies. For a job that can be frozen, init
// is PID 1 of new namespaces, and calls criu. This file is the parent's side.
package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/job/freeze"
)

// The hidden subcommands of `job` that call Init and Launch.
const InitCommand, LaunchCommand = "init", "launch"

// self outlasts an upgrade of the agent.
const self = "/proc/self/exe"

// Spec is what to run.
type Spec struct {
	// Args starts with the program as the config names it, and Program is its full path.
	Program    string
	Args, Env  []string
	Dir        string
	Credential *syscall.Credential
	Umask      int
	// Freeze is nil for a job that cannot be frozen.
	Freeze *freeze.Setup
}

// UID is that of the user that the job runs as.
func (s Spec) UID() uint32 {
	if s.Credential != nil {
		return s.Credential.Uid
	}
	return uint32(os.Geteuid())
}

// order goes to init.
type order struct {
	Kind orderKind
	// Limit is how long a dump may take, or how long SIGTERM has before SIGKILL.
	Limit time.Duration
}

type orderKind int

const (
	dumpAndRunOn orderKind = iota + 1
	dumpAndEnd
	// hurryDump makes dumpAndEnd of a dump that is under way, and does nothing if there is none.
	hurryDump
	terminate
)

// report comes from init. One field is set.
type report struct {
	Note    string
	Started *Started
	Failure *Failure
	Dumped  *dumped
	Exit    *Exit
}

// Started says that the job runs.
type Started struct {
	// PID is the command's. For a job that can be frozen, it means nothing outside init's namespace.
	PID int
	// Image is when the image was made that it was thawed from, or zero.
	Image time.Time
}

// Failure says why the job did not come to run.
type Failure struct {
	Cause string
	// IsRefusal says that it has an image, which could not be used.
	IsRefusal bool
}

func (f *Failure) Error() string { return f.Cause }

type dumped struct {
	Result freeze.Result
	Fault  string
}

// Exit is how the job ended.
type Exit struct {
	// Status is as a shell gives it: 128 plus the number of a signal.
	Status int
	// WasKilled says that SIGTERM was not enough.
	WasKilled bool
	// IsLost says that init has died, and taken the job with it.
	IsLost bool
}

// Run is a job that was started.
type Run struct {
	Started
	// Init is the PID of its init.
	Init int
	// Done is closed once Exit is set, and nothing of the job is left.
	Done chan struct{}
	Exit Exit

	mu     sync.Mutex
	orders *json.Encoder
	link   *os.File
	// dump is the one under way, or the one that ended the job.
	dump *pendingDump
}

type pendingDump struct {
	dumped
	done chan struct{}
}

// Start returns once the job runs. If it never does, the error may be a *Failure. note is told what init has to say.
func Start(ctx context.Context, spec Spec, stdout, stderr io.Writer, note func(string)) (*Run, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(ends[0], true) // so that closing it ends a read
	link, theirs := os.NewFile(uintptr(ends[0]), "init"), os.NewFile(uintptr(ends[1]), "keeper")
	cmd := &exec.Cmd{
		Path: self, Args: []string{"spot-agent", "job", InitCommand}, Dir: "/", Stdout: stdout, Stderr: stderr,
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if spec.Freeze != nil {
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNS
	}
	err = cmd.Start()
	if _ = theirs.Close(); err != nil {
		_ = link.Close()
		if errors.Is(err, unix.EPERM) && spec.Freeze != nil {
			return nil, errors.New("`freeze` needs root, and in a container the right to make namespaces")
		}
		return nil, err
	}
	r := &Run{Init: cmd.Process.Pid, Done: make(chan struct{}), link: link, orders: json.NewEncoder(link)}
	_ = r.orders.Encode(spec) // if init has died, the read says so
	started := make(chan error, 1)
	go r.follow(cmd, started, note)
	select {
	case err = <-started:
	case <-ctx.Done():
		r.Kill()
		err = ctx.Err()
	}
	if err != nil {
		<-r.Done
		return nil, err
	}
	return r, nil
}

func (r *Run) follow(cmd *exec.Cmd, started chan<- error, note func(string)) {
	defer close(r.Done)
	exit := Exit{Status: signalBase + int(unix.SIGKILL), IsLost: true}
	for reports := json.NewDecoder(r.link); ; {
		var next report
		if reports.Decode(&next) != nil {
			break
		}
		switch {
		case next.Started != nil:
			r.Started = *next.Started
			started <- nil
		case next.Failure != nil:
			started <- next.Failure
		case next.Dumped != nil:
			r.endDump(*next.Dumped)
		case next.Exit != nil:
			exit = *next.Exit
		default:
			note(next.Note)
		}
	}
	r.Kill()
	err := cmd.Wait()
	r.mu.Lock()
	r.orders, r.Exit = nil, exit
	r.mu.Unlock()
	r.endDump(dumped{Fault: errEnded.Error()})
	select {
	case started <- fmt.Errorf("the job's init has ended: %w", err):
	default:
	}
}

var errEnded = errors.New("the job has ended")

func (r *Run) endDump(outcome dumped) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d := r.dump; d != nil && !d.Result.IsFinal {
		d.dumped = outcome
		if close(d.done); !outcome.Result.IsFinal {
			r.dump = nil
		}
	}
}

// Freeze makes a durable image. With isFinal the job ends with it, and a dump that is under way serves
// for that. After an error the job runs on. If ctx ends first, the dump goes on to its limit.
func (r *Run) Freeze(ctx context.Context, isFinal bool, limit time.Duration) (freeze.Result, error) {
	kind := dumpAndRunOn
	if isFinal {
		kind = dumpAndEnd
	}
	for giveUp := time.Now().Add(limit); ; {
		r.mu.Lock()
		d, isOwn := r.dump, r.dump == nil
		if isOwn && r.orders == nil {
			r.mu.Unlock()
			return freeze.Result{}, errEnded
		} else if isOwn {
			d = &pendingDump{done: make(chan struct{})}
			r.dump = d
			r.send(order{kind, time.Until(giveUp)})
		} else if isFinal {
			r.send(order{hurryDump, time.Until(giveUp)})
		}
		r.mu.Unlock()
		select {
		case <-d.done:
		case <-ctx.Done():
			return freeze.Result{}, ctx.Err()
		}
		switch {
		case d.Fault != "" && (isOwn || time.Now().After(giveUp)):
			return freeze.Result{}, errors.New(d.Fault)
		case d.Fault == "" && (isOwn || d.Result.IsFinal):
			return d.Result, nil
		}
	}
}

// IsFrozen reports whether the job has ended with an image.
func (r *Run) IsFrozen() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dump != nil && r.dump.Result.IsFinal
}

// send needs the lock. If init has gone, Done says so.
func (r *Run) send(o order) {
	if r.orders != nil {
		_ = r.orders.Encode(o)
	}
}

// Terminate sends the job SIGTERM, and SIGKILL after grace. It does not wait.
func (r *Run) Terminate(grace time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.send(order{terminate, grace})
}

// Kill ends the job at once, as the death of this process would. It does not wait.
func (r *Run) Kill() { _ = r.link.Close() }
