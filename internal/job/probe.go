package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/job/runner"
)

// ProbeCommand is the hidden subcommand of `job` that calls RunProbe.
const ProbeCommand = "probe"

const (
	// The probe says that it is ready with one file, and is told to go on with another.
	probeReady, probeGoOn = "ready", "go-on"
	probePoll             = 20 * time.Millisecond
	probeTime             = 2 * time.Minute
)

// RunProbe is the job that Probe freezes. It succeeds if its socket still works when it is told to go on.
func RunProbe(ctx context.Context) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := os.WriteFile(probeReady, nil, 0o600); err != nil {
		return err
	}
	if err := awaitFile(ctx, probeGoOn, nil); err != nil {
		return err
	}
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return err
	}
	return conn.Close()
}

func awaitFile(ctx context.Context, path string, ended <-chan struct{}) error {
	for confine.LookUp(path) != nil {
		if _, hasEnded := async.Await(ctx, ended, time.Now().Add(probePoll)); hasEnded {
			return errors.New("the probe has ended")
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// Probe freezes and thaws a small job, as a user. No version number shows whether criu works with a kernel and its libc.
func Probe(ctx context.Context, user *syscall.Credential) error {
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	criu, err := freeze.FindCriu()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// In memory, since a dump syncs the whole disk that it is on.
	top, err := os.MkdirTemp("/dev/shm", "spot-agent-probe-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(top)
	folder := filepath.Join(top, "job")
	setup := &freeze.Setup{Criu: criu, Job: ProbeCommand, Folder: folder, Scratch: top, Shared: []string{folder, self, confine.RealPath(criu)}, IsProbe: true}
	if err = errors.Join(os.Chmod(top, 0o711), os.Mkdir(folder, 0o700)); err == nil && user != nil {
		err = os.Chown(folder, int(user.Uid), int(user.Gid))
	}
	if err != nil {
		return err
	}
	// The Go runtime would hold files of its control group open.
	env := []string{"GODEBUG=multipathtcp=0,containermaxprocs=0,updatemaxprocs=0"}
	spec := runner.Spec{Program: self, Args: []string{self, "job", ProbeCommand}, Env: env, Dir: folder, Credential: user, Umask: 0o077, Freeze: setup}
	err = withProbe(ctx, spec, func(run *runner.Run) error {
		if err := awaitFile(ctx, filepath.Join(folder, probeReady), run.Done); err != nil {
			return err
		}
		_, err := run.Freeze(ctx, true, probeTime)
		return err
	})
	if err != nil {
		return withoutLog("frozen", err)
	}
	err = withProbe(ctx, spec, func(run *runner.Run) error {
		if err := os.WriteFile(filepath.Join(folder, probeGoOn), nil, 0o644); err != nil {
			return err
		} else if async.Receive(ctx, run.Done); ctx.Err() != nil {
			return ctx.Err()
		} else if run.Exit.Status != 0 {
			return fmt.Errorf("it ended with status %d", run.Exit.Status)
		}
		return nil
	})
	if err != nil {
		return withoutLog("thawed", err)
	}
	return nil
}

// withoutLog leaves out where criu's log is, since that goes with the probe.
func withoutLog(what string, err error) error {
	cause, _, _ := strings.Cut(err.Error(), freeze.SeeLog)
	return fmt.Errorf("a small job could not be %s: %s", what, cause)
}

func withProbe(ctx context.Context, spec runner.Spec, use func(*runner.Run) error) error {
	run, err := runner.Start(ctx, spec, io.Discard, io.Discard, func(string) {})
	if err != nil {
		return err
	}
	err = use(run)
	run.Kill()
	<-run.Done
	return err
}
