package proc

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Hearing is what a process's masks say about a signal. It is only a hint: runtimes
// catch signals just to die of them, and a lone thread inside sigwait shows in no mask.
type Hearing string

// The kinds of Hearing.
const (
	Deaf Hearing = "deaf"
	// MayHear is a signal that is blocked along with SIGCHLD. Programs that wait for
	// signals do that. So do shells and C libraries for the moment of a fork, and
	// then they die of it after all.
	MayHear Hearing = "maybe"
	Hears   Hearing = "hears"
)

// Hearing costs one small read, so it may come before a signal.
func (p Process) Hearing(sig syscall.Signal) Hearing {
	status := p.read("status")
	switch blocked := maskIn(status, "SigBlk"); {
	case maskIn(status, "SigCgt").has(sig):
		return Hears
	case !blocked.has(sig):
		return Deaf
	case blocked.has(syscall.SIGCHLD):
		return MayHear
	default:
		return Hears
	}
}

// Catches decides MayHear by looking for what reads the signal. That is slow with
// many descriptors, and misses a reader that is busy, so it suits only warnings.
func (p Process) Catches(sig syscall.Signal) bool {
	if hearing := p.Hearing(sig); hearing != MayHear {
		return hearing == Hears
	}
	return !p.isTraceable() || p.hasThreadInSigwait() || p.hasSignalfdFor(sig)
}

// HasPending reports whether sig was sent to the process, and waits to be taken.
func (p Process) HasPending(sig syscall.Signal) bool {
	return maskIn(p.read("status"), "ShdPnd").has(sig) && !p.Exited()
}

// signalMask is a set of signals as the kernel prints it.
type signalMask uint64

func (m signalMask) has(sig syscall.Signal) bool { return m>>(sig-1)&1 == 1 }

// maskIn reads one field of a file in /proc. An absent field holds no signal.
func maskIn(file []byte, field string) signalMask {
	mask, _ := strconv.ParseUint(fieldIn(file, field), 16, 64)
	return signalMask(mask)
}

func fieldIn(file []byte, field string) string {
	for line := range strings.Lines(string(file)) {
		if value, found := strings.CutPrefix(line, field+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (p Process) hasThreadInSigwait() bool {
	return p.anyFile("task/*/wchan", func(function []byte) bool { return bytes.Contains(function, []byte("sigtimedwait")) })
}

func (p Process) hasSignalfdFor(sig syscall.Signal) bool {
	return p.anyFile("fdinfo/*", func(info []byte) bool { return maskIn(info, "sigmask").has(sig) })
}

// anyFile tests the contents of the process's files in /proc that match pattern.
func (p Process) anyFile(pattern string, test func([]byte) bool) bool {
	paths, _ := filepath.Glob(p.path(pattern))
	return slices.ContainsFunc(paths, func(path string) bool {
		contents, _ := os.ReadFile(path)
		return test(contents)
	})
}
