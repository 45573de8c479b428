package freeze

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"spot-agent/internal/job/jobdir"
)

// criu checks the CPU only if both the dump and the restore have --cpu-cap.
var commonFlags = []string{"--no-default-config", "-v2", "--manage-cgroups=ignore", "--file-locks", "--ext-unix-sk", "--cpu-cap=fpu,ins"}

// hookScript makes criu wait for init at one of its steps. It needs no place on a disk, which may be full or noexec.
const hookScript = `#!/bin/sh
[ "$CRTOOLS_SCRIPT_ACTION" = %s ] || exit 0
echo >%s && read -r answer <%s && [ "$answer" = ok ]
`

// SeeLog comes between the cause in an error and the path of criu's log.
const SeeLog = "; see "

// FindCriu also looks where a user's PATH does not.
func FindCriu() (string, error) {
	for _, name := range []string{"criu", "/usr/local/sbin/criu", "/usr/sbin/criu"} {
		if path, err := exec.LookPath(name); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", errors.New("criu is not installed")
}

// call is one run of criu.
type call struct {
	// verb is dump or restore, and names the log.
	verb   string
	images *jobdir.Dir
	flags  []string
	// keepsConnections is for a job whose connections are all its own.
	keepsConnections bool
	// files become descriptors 3 and up.
	files []*os.File
	// hook is called at step, while the job stands still. Its error fails the run.
	step string
	hook func() error
}

// runCriu kills criu when ctx ends.
func (f *Freezer) runCriu(ctx context.Context, c call) error {
	var held []*os.File
	var failures []error
	hold := func(file *os.File, err error) *os.File {
		held, failures = append(held, file), append(failures, err)
		return file
	}
	defer func() {
		for _, file := range held {
			_ = file.Close()
		}
	}()
	pipe := func() (reader, writer *os.File) {
		reader, writer, err := os.Pipe()
		return hold(reader, err), hold(writer, err)
	}
	asks, asked := pipe()
	answered, answers := pipe()
	logName := c.verb + ".log"
	_ = f.scratch.Remove(logName)
	images, logs, null := hold(c.images.Open(".")), hold(f.scratch.Open(".")), hold(os.OpenFile(os.DevNull, os.O_RDWR, 0))
	// What criu says before it has opened its log is kept in memory.
	script, early := hold(memoryFile("hook")), hold(memoryFile("output"))
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(script, hookScript, c.step, ownPath(asked), ownPath(answered)); err != nil {
		return err
	}
	args := slices.Concat([]string{f.Criu, c.verb, "-D", ownPath(images), "-W", ownPath(logs), "-o", logName, "--action-script", ownPath(script)}, commonFlags, c.flags)
	if c.keepsConnections {
		args = append(args, "--tcp-established", "--network-lock", "skip")
	} else {
		args = append(args, "--tcp-close")
	}
	descriptors := []uintptr{null.Fd(), early.Fd(), early.Fd()}
	for _, file := range c.files {
		descriptors = append(descriptors, file.Fd())
	}
	pid, ended, err := f.reaper.Start(args, &syscall.ProcAttr{Dir: "/", Files: descriptors, Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}})
	if err != nil {
		return fmt.Errorf("%s: %w", f.Criu, err)
	}
	reached := make(chan struct{})
	go func() {
		if n, _ := asks.Read(make([]byte, 1)); n > 0 {
			close(reached)
		}
	}()
	var hookErr error
	for step, timeUp, hasRun := reached, ctx.Done(), false; ; {
		select {
		case <-step:
			answer := "ok\n"
			if hookErr, step, hasRun = c.hook(), nil, true; hookErr != nil {
				answer = "no\n"
			}
			timeUp = nil // what is left is quick, and not safe to cut
			_, _ = answers.WriteString(answer)
		case <-timeUp:
			_ = syscall.Kill(pid, syscall.SIGKILL)
			<-ended
			return fmt.Errorf("criu's %s was not done in time", c.verb)
		case status := <-ended:
			if hookErr != nil || status == 0 && hasRun {
				return hookErr
			}
			return fmt.Errorf("criu's %s failed: %s", c.verb, f.explain(logName, early, status))
		}
	}
}

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

var errorLine = regexp.MustCompile(`Error \([^)]*\): (.*)`)

// causes turns what criu says into what the job has done.
var causes = []struct{ sign, cause string }{
	{"half of stream unix connection", usesLocalService},
	{"External socket is used", usesLocalService},
	{"io_uring", "the job uses io_uring"},
	{"send_fds failed (-22)", "the job uses io_uring"},
	{"Unsupported proto 262", "the job has a multipath TCP socket"},
	{"Can't dump file", "the job has a device open, such as a GPU"},
	{"Can't get rlimit", "the agent lacks CAP_SYS_RESOURCE"},
}

// explain gives the first errors, since the later ones only follow from them.
func (f *Freezer) explain(logName string, early *os.File, status syscall.WaitStatus) string {
	const most = 3
	var lines []string
	_, _ = early.Seek(0, 0)
	log, err := f.scratch.Open(logName)
	if err != nil {
		log = early
	} else {
		defer log.Close()
	}
	for scanner := bufio.NewScanner(log); len(lines) < most && scanner.Scan(); {
		if match := errorLine.FindStringSubmatch(scanner.Text()); match != nil {
			lines = append(lines, strings.TrimSpace(match[1]))
		} else if log == early {
			lines = append(lines, scanner.Text())
		}
	}
	said := strings.Join(lines, "; ")
	if status.Signaled() {
		said = strings.TrimPrefix(said+"; it died of "+unix.SignalName(status.Signal()), "; ")
	}
	for _, known := range causes {
		if strings.Contains(said, known.sign) {
			said = known.cause + " (" + said + ")"
			break
		}
	}
	return said + SeeLog + filepath.Join(f.Scratch, logName)
}
