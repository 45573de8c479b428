// Package spawn runs users' commands: each in a session of its own, as the user
// that it names, with bounded output.
package spawn

import (
	"cmp"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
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
		Path: program.Path, Args: c.Args, Dir: dir, Env: c.environment(), Stdout: writer, Stderr: writer,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: c.User.credential()},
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

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// neverInherited has systemd's words to the agent, and what a turn may leave unset.
var neverInherited = []string{
	"NOTIFY_SOCKET", "LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID", "WATCHDOG_USEC",
	"JOURNAL_STREAM", "INVOCATION_ID", "SYSTEMD_EXEC_PID", "FDSTORE", "MAINPID",
	"SPOT_INSTANCE", "SPOT_ZONE", "SPOT_REHEARSAL", "SPOT_STEP", "SPOT_UNITS",
}

func inherited() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(neverInherited, name)
	})
}

// environment gives another user only what a systemd unit would get, since the
// agent's own variables may hold credentials.
func (c Command) environment() []string {
	if c.User == nil {
		return slices.Concat(inherited(), c.Env)
	}
	clean := []string{"PATH=" + c.path()}
	for _, variable := range inherited() {
		if name, _, _ := strings.Cut(variable, "="); name == "LANG" || name == "LANGUAGE" || name == "TZ" || strings.HasPrefix(name, "LC_") {
			clean = append(clean, variable)
		}
	}
	return slices.Concat(clean, c.User.variables(), c.Env)
}

// path is the command's own PATH, or else the agent's.
func (c Command) path() string {
	for _, variable := range slices.Backward(c.Env) {
		if own, ok := strings.CutPrefix(variable, "PATH="); ok {
			return own
		}
	}
	return cmp.Or(os.Getenv("PATH"), defaultPath)
}
