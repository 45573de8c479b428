// Package spawn runs users' commands: each in a session of its own, as the user
// that it names, with bounded output.
package spawn

import (
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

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
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	cmd := &exec.Cmd{
		Path: program.Path, Args: c.Args, Dir: dir, Env: c.Environment(), Stdout: writer, Stderr: writer,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: c.User.Credential()},
	}
	if err := startUnshielded(cmd); err != nil {
		_ = reader.Close()
		return nil, err
	}
	return &Running{cmd: cmd, pipe: reader}, nil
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
		_, _ = io.Copy(output, r.pipe)
	}()
	err := r.cmd.Wait()
	r.reaped.Store(true)
	_ = r.pipe.SetReadDeadline(time.Unix(1, 0)) // ends the copy
	<-copied
	if output.drain(r.pipe) {
		_ = r.pipe.Close()
	} else {
		discard(r.pipe)
	}
	output.endLine()
	return err
}
