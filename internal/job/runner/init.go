package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/proc"
)

const (
	signalBase = 128
	// drainTime is how long the job's last output may take to be read.
	drainTime = 5 * time.Second
)

// initProcess is the process between the keeper and the command.
type initProcess struct {
	Spec
	reports *json.Encoder
	orders  chan order
	reaper  *reaper
	// freezer is nil for a job that cannot be frozen.
	freezer *freeze.Freezer
	ended   <-chan syscall.WaitStatus
	copying sync.WaitGroup
}

// Init is the life of an init process. Its link to its parent is descriptor 3.
func Init() error {
	runtime.LockOSThread() // the command dies with the thread that started it
	// criu cannot dump a descriptor that was opened outside the job's namespace.
	inherited, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range inherited {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	link := os.NewFile(3, "keeper")
	in, orders := &initProcess{reports: json.NewEncoder(link), orders: make(chan order, 16)}, json.NewDecoder(link)
	if err := orders.Decode(&in.Spec); err != nil {
		return fmt.Errorf("only `job exec` runs this: %w", err)
	}
	in.reaper = newReaper()
	go func() {
		for {
			var next order
			if orders.Decode(&next) != nil {
				killAll()
				os.Exit(1)
			}
			in.orders <- next
		}
	}()
	started, err := in.start()
	if err != nil {
		_, isRefusal := errors.AsType[freeze.Refusal](err)
		in.tell(report{Failure: &Failure{err.Error(), isRefusal}})
		return nil
	}
	in.tell(report{Started: &started})
	exit := in.follow()
	async.Within(drainTime, in.copying.Wait)
	in.tell(report{Exit: &exit})
	return nil
}

// tell leaves a keeper that has gone to the reader of its orders.
func (in *initProcess) tell(r report) { _ = in.reports.Encode(r) }

func (in *initProcess) note(format string, args ...any) {
	in.tell(report{Note: fmt.Sprintf(format, args...)})
}

func (in *initProcess) start() (started Started, err error) {
	if in.Freeze == nil {
		err = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	} else if in.freezer, err = freeze.Enter(*in.Freeze, in.reaper); err == nil {
		err = in.freezer.Prepare(in.note)
	}
	if err != nil {
		return started, err
	}
	// The job gets pipes: criu cannot dump the journal's socket, and /dev/stdout cannot be opened if it is one.
	var output []*os.File
	for _, to := range []*os.File{os.Stdout, os.Stderr} {
		pipe, err := in.pipeTo(to)
		if err != nil {
			return started, err
		}
		defer pipe.Close()
		output = append(output, pipe)
	}
	if in.freezer != nil && in.freezer.HasProcesses() {
		started.Image = in.freezer.Taken()
		started.PID, in.ended, err = in.freezer.Thaw(output)
	} else {
		started.PID, in.ended, err = in.launch(output)
	}
	if err != nil {
		return started, err
	} else if in.freezer != nil {
		return started, in.freezer.Follow(started.PID, output)
	}
	in.reaper.linger(proc.JustStarted(started.PID))
	return started, nil
}

func (in *initProcess) pipeTo(to io.Writer) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	if c := in.Credential; c != nil {
		_ = unix.Fchown(ends[1], int(c.Uid), int(c.Gid)) // only /dev/stdout needs it
	}
	reader := os.NewFile(uintptr(ends[0]), "output")
	in.copying.Go(func() {
		// A log that has closed must not end the job.
		if _, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{reader}); err != nil {
			_, _ = io.Copy(io.Discard, reader)
		}
	})
	return os.NewFile(uintptr(ends[1]), "output"), nil
}

func (in *initProcess) launch(output []*os.File) (int, <-chan syscall.WaitStatus, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, nil, err
	}
	defer null.Close()
	program, args := in.Program, in.Args
	attr := &syscall.ProcAttr{
		Dir: in.Dir, Env: in.Env, Files: []uintptr{null.Fd(), output[0].Fd(), output[1].Fd()},
		Sys: &syscall.SysProcAttr{Setsid: true, Credential: in.Credential, Pdeathsig: syscall.SIGKILL},
	}
	if in.freezer != nil {
		// System V objects are dumped only with a namespace of their own.
		attr.Sys.Cloneflags, attr.Sys.Pdeathsig = unix.CLONE_NEWIPC, 0
		program, args = self, append([]string{"spot-agent", "job", LaunchCommand, in.Program}, in.Args[1:]...)
	}
	defer syscall.Umask(syscall.Umask(in.Umask))
	pid, ended, err := in.reaper.startAs(program, args, attr)
	if err != nil {
		err = fmt.Errorf("cannot run %s in %s: %w", in.Program, in.Dir, err)
	}
	return pid, ended, err
}

// Launch becomes the top of a job that can be frozen: a shell that runs the command, adopts what that
// leaves behind, and exits with its status. No part of the agent is then in an image, so an upgrade spoils none.
func Launch(command []string) error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	return syscall.Exec("/bin/sh", append([]string{"sh", "-c", `"$@"; exit $?`, "spot-job"}, command...), os.Environ())
}

// follow serves the keeper's orders until nothing of the job is left.
func (in *initProcess) follow() Exit {
	for {
		select {
		case status := <-in.ended:
			if in.endLeftovers(); in.freezer != nil && status == 0 {
				if folder := in.freezer.LeftInTmp(); folder != "" {
					in.note("the job has a /tmp of its own, so what it has left there is in %s, and is not uploaded", folder)
				}
			}
			return Exit{Status: shellStatus(status)}
		case o := <-in.orders:
			if o.Kind == dumpAndRunOn || o.Kind == dumpAndEnd {
				o = in.dump(o)
			}
			if o.Kind == terminate {
				wasKilled := terminateAll(o.Limit)
				return Exit{Status: shellStatus(<-in.ended), WasKilled: wasKilled}
			}
		}
	}
}

func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return signalBase + int(status.Signal())
	}
	return status.ExitStatus()
}

// dump returns an order to terminate, if one came meanwhile.
func (in *initProcess) dump(o order) (later order) {
	ctx, cancel := context.WithTimeout(context.Background(), o.Limit)
	defer cancel()
	leaving, leave := context.WithCancel(context.Background())
	defer leave()
	if o.Kind == dumpAndEnd {
		leave()
	}
	done := make(chan dumped)
	go func() {
		result, err := in.freezer.Dump(ctx, leaving)
		outcome := dumped{Result: result}
		if err != nil {
			outcome.Fault = err.Error()
		}
		done <- outcome
	}()
	for {
		select {
		case outcome := <-done:
			in.tell(report{Dumped: &outcome})
			in.freezer.Tidy()
			return later
		case o := <-in.orders:
			if o.Kind == terminate {
				later = o
			} else if leaving.Err() == nil {
				leave()
				in.note("the job ends with the dump that is under way")
			}
			defer time.AfterFunc(o.Limit, cancel).Stop()
		}
	}
}
