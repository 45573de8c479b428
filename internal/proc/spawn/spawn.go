// Package spawn runs users' commands: each in a session of its own, as the user
// that it names, with bounded output.
package spawn

import (
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
)

var noInput = sync.OnceValues(func() (*os.File, error) { return os.Open(os.DevNull) })

// Command is what to run.
type Command struct {
	Args []string
	Dir  string
	// Env is added to the agent's own environment, or with User to a clean one. Later entries win.
	Env []string
	// User is nil for the agent's own.
	User *User
}

// Running is a command that was started.
type Running struct {
	cmd    *exec.Cmd
	pipe   *os.File
	reaped atomic.Bool
}

// Start starts the command. Call Wait on the result.
func (c Command) Start() (*Running, error) {
	dir := ""
	if c.Dir != "" {
		folder, err := OpenDir(c.Dir)
		if err != nil {
			return nil, err
		}
		defer folder.Close()
		dir = folder.Pinned() // the child has the descriptor until its exec
	}
	program, err := c.Program()
	if err != nil {
		return nil, err
	}
	// Unlike os.Pipe, this leaves registering with the poller until after the start.
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	writer := os.NewFile(uintptr(ends[1]), "output")
	defer writer.Close()
	cmd := &exec.Cmd{
		Path: program.Path, Args: c.Args, Dir: dir, Env: c.environment(), Stdout: writer, Stderr: writer,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: c.User.credential()},
	}
	if input, err := noInput(); err == nil {
		cmd.Stdin = input
	}
	if err := startUnshielded(cmd); err != nil {
		_ = syscall.Close(ends[0])
		return nil, err
	}
	_ = syscall.SetNonblock(ends[0], true)
	return &Running{cmd: cmd, pipe: os.NewFile(uintptr(ends[0]), "output")}, nil
}

// PID is also the number of the command's process group.
func (r *Running) PID() int { return r.cmd.Process.Pid }

// Kill ends the command's whole process group. It does not block. Once the
// command has exited it does nothing, so a service that was left behind lives.
func (r *Running) Kill() {
	if !r.reaped.Load() {
		_ = syscall.Kill(-r.PID(), syscall.SIGKILL)
	}
}

// Wait copies the command's output to output until the command itself exits,
// whoever else still holds its pipe.
func (r *Running) Wait(output *Output) error {
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		output.follow(r.pipe)
	}()
	err := r.cmd.Wait()
	r.reaped.Store(true)
	stopFollowing(r.pipe)
	<-copied
	if output.drain(r.pipe) {
		_ = r.pipe.Close()
	} else {
		discard(r.pipe)
	}
	output.endLine()
	return err
}

// WarmUp does at start-up the work that a process's first command would.
func WarmUp() {
	oomScore()
	inherited()
	_, _ = noInput()
	// The runtime probes for pidfds with a throwaway child.
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
}
