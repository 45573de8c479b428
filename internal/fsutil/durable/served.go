package durable

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// syncerName is the name under which the program runs as syncApart's child.
	syncerName = "spot-agent-sync"
	// answerTimeout is how long a filesystem's server may leave a question unanswered.
	// A sync that is only slow has no limit.
	answerTimeout = 3 * time.Second
	probeInterval = 500 * time.Millisecond
)

// ErrNoAnswer is wrapped by the error for a filesystem whose server is dead.
var ErrNoAnswer = errors.New("does not answer, and was left behind")

// Any program that links this package can be its own child, tests too.
func init() {
	if len(os.Args) == 2 && os.Args[0] == syncerName {
		errno, _ := errors.AsType[syscall.Errno](syncWhileItAnswers(os.Args[1]))
		fmt.Print(int(errno))
		_ = os.Stdout.Close() // a stuck thread would keep it open after the exit
		os.Exit(0)
	}
}

// syncApart syncs in a child process. A thread that waits for a dead server can be
// beyond SIGKILL. In the agent it would keep the agent, and so the shutdown, from ending.
func syncApart(path string) error {
	child := &exec.Cmd{Path: "/proc/self/exe", Args: []string{syncerName, path}, Dir: "/"}
	pipe, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		return fmt.Errorf("sync %s: %v", path, err) // unwrapped: it says nothing of the path
	}
	answer, _ := io.ReadAll(pipe)
	go func() { _ = child.Wait() }()
	switch errno, err := strconv.Atoi(string(answer)); {
	case err != nil:
		return fmt.Errorf("sync %s: its process was killed", path)
	case syscall.Errno(errno) == unix.ETIME:
		return fmt.Errorf("%s %w", path, ErrNoAnswer)
	case errno != 0:
		return &fs.PathError{Op: "sync", Path: path, Err: syscall.Errno(errno)}
	}
	return nil
}

// syncWhileItAnswers returns ETIME once a statfs, which always goes to the server, is overdue.
func syncWhileItAnswers(path string) error {
	answered, synced := make(chan struct{}), make(chan error)
	go func() {
		for first := true; ; first = false {
			_ = unix.Statfs(path, new(unix.Statfs_t)) // an error is an answer too
			if first {
				// Not earlier: unlike the question, a sync that is stuck also blocks the unmount.
				go func() { synced <- syncPath(path, unix.Syncfs) }()
			}
			answered <- struct{}{}
			time.Sleep(probeInterval)
		}
	}()
	for {
		select {
		case err := <-synced:
			if _, ok := errors.AsType[syscall.Errno](err); err != nil && !ok {
				return unix.EACCES // the rule for paths has refused it
			}
			return err
		case <-answered:
		case <-time.After(probeInterval + answerTimeout):
			return unix.ETIME
		}
	}
}
