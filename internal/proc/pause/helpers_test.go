package pause

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/proc"
	"spot-agent/internal/testutil/needs"
)

// long is a limit that no test reaches.
const long = time.Minute

// job is a real process in a session and a folder of its own.
type job struct {
	proc.Process
	t      testing.TB
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

func start(t testing.TB, args ...string) *job {
	t.Helper()
	needs.Program(t, args[0])
	j := &job{t: t, cmd: exec.Command(args[0], args[1:]...)}
	j.cmd.Dir, j.cmd.Stderr, j.cmd.SysProcAttr = t.TempDir(), os.Stderr, &syscall.SysProcAttr{Setsid: true}
	j.input, _ = j.cmd.StdinPipe()
	output, _ := j.cmd.StdoutPipe()
	j.output = bufio.NewReader(output)
	must(t, j.cmd.Start())
	j.Process = find(t, j.cmd.Process.Pid)
	t.Cleanup(func() {
		for family := append(Descendants(j.alone()), j.Process); len(family) > 0; family = family[1:] {
			_ = family[0].Signal(syscall.SIGKILL)
		}
		if j.cmd.ProcessState == nil {
			_ = syscall.Kill(-j.PID, syscall.SIGKILL)
			_ = j.cmd.Wait()
			eventually(t, "the job has gone", func() bool { return !groupLives(j.PID) })
		}
	})
	return j
}

func groupLives(group int) bool {
	for _, children := range readFamily() {
		for _, p := range children {
			if stat, err := readStat(p.PID); err == nil && stat.PGRP == group {
				return true
			}
		}
	}
	return false
}

// python starts a script, and waits until it calls ready.
func python(t testing.TB, script string) *job {
	t.Helper()
	j := start(t, "python3", "-uSc", "import ctypes, os, signal, sys, threading, time\nready = lambda: print('ready')\n"+script)
	j.expect("ready")
	j.Process = find(t, j.PID)
	return j
}

func (j *job) alone() []proc.Process { return []proc.Process{j.Process} }

func (j *job) say(line string) { _, _ = fmt.Fprintln(j.input, line) }

func (j *job) line() string {
	line, _ := j.output.ReadString('\n')
	return strings.TrimSpace(line)
}

func (j *job) expect(want string) {
	j.t.Helper()
	if got := j.line(); got != want {
		j.t.Fatalf("the job said %q, want %q", got, want)
	}
}

// named reads a PID that the job prints.
func (j *job) named() proc.Process {
	j.t.Helper()
	pid, err := strconv.Atoi(j.line())
	must(j.t, err)
	return find(j.t, pid)
}

func (j *job) size(name string) int64 {
	info, err := os.Stat(j.cmd.Dir + "/" + name)
	if err != nil {
		return 0
	}
	return info.Size()
}

func find(t testing.TB, pid int) proc.Process {
	t.Helper()
	p, err := proc.Find(pid)
	must(t, err)
	return p
}

func newPauser(t testing.TB) *Pauser {
	t.Helper()
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs the right to trace")
	}
	p, err := Start()
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

func resume(t testing.TB, p *Pauser) {
	t.Helper()
	_, err := p.Resume()
	must(t, err)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(long); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came true that ", what)
		}
	}
}

func state(p proc.Process) string {
	stat, _ := readStat(p.PID)
	return stat.State
}

func isTraced(p proc.Process) bool {
	tracer := readStatus(p.PID, p.PID)["TracerPid"]
	return tracer != "0" && tracer != ""
}

func awaitFree(t testing.TB, p proc.Process) {
	t.Helper()
	eventually(t, "it is let go", func() bool { return !isTraced(p) && state(p) != "t" })
}

// awaitCall waits until the first thread sleeps in one of these calls.
func awaitCall(t testing.TB, p proc.Process, numbers ...int) {
	t.Helper()
	eventually(t, fmt.Sprint("it sleeps in call ", numbers), func() bool {
		c, asleep := (&thread{id: p.PID, process: p}).sleepsIn()
		return asleep && state(p) != "t" && slices.Contains(numbers, c.number)
	})
}
