package proc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

var (
	// crashSignals are caught to report a crash, and SIGINT by nearly every interpreter to exit.
	crashSignals = maskOf(unix.SIGINT, unix.SIGILL, unix.SIGTRAP, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS)

	// runtimes catch signals on behalf of every program, only to exit on them. From
	// outside, such a handler looks just like the program's own: see handlesItself.
	runtimes = []struct {
		name string
		// It is known by a file that it has mapped, and by other signals that it catches.
		file    *regexp.Regexp
		catches signalMask
		exitsOn signalMask
	}{
		{"Go", nil, maskOf(unix.SIGSTKFLT, unix.SIGURG, unix.SIGPWR), maskOf(unix.SIGHUP, unix.SIGQUIT, unix.SIGTERM)},
		{"the JVM", mapped(`libjvm\.so`), 0, maskOf(unix.SIGHUP, unix.SIGTERM, unix.SIGUSR2)},
		{"Node.js", mapped(`node|nodejs|libnode\.so`), 0, maskOf(unix.SIGTERM)},
		{".NET", mapped(`libcoreclr\.so`), 0, maskOf(unix.SIGQUIT, unix.SIGTERM)},
		{"R", mapped(`libR\.so`), 0, maskOf(unix.SIGUSR1, unix.SIGUSR2)},
		{"Ruby", mapped(`ruby|libruby[-\d.]*\.so`), 0, maskOf(unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTERM)},
		{"bash with an EXIT trap", mapped(`bash`), maskOf(unix.SIGVTALRM, unix.SIGSYS),
			maskOf(unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGPIPE, unix.SIGALRM, unix.SIGTERM, unix.SIGXCPU, unix.SIGXFSZ, unix.SIGVTALRM)},
	}

	// forwarders catch a signal to pass it to their child.
	forwarders = []string{"tini", "tini-static", "docker-init", "dumb-init", "catatonit", "sudo", "timeout", "uv"}
)

func mapped(names string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)/(` + names + `)[\d.]*( \(deleted\))?$`)
}

func maskOf(signals ...syscall.Signal) (mask signalMask) {
	for _, sig := range signals {
		mask |= 1 << (sig - 1)
	}
	return mask
}

// Unready says why the process cannot be trusted to take sig and live, in words
// that follow its name. It returns "" if the program itself handles sig.
//
// Unlike Hearing and Catches, it answers no when in doubt.
func (p Process) Unready(sig syscall.Signal) string {
	caught := maskIn(p.read("status"), "SigCgt")
	switch {
	case sig == unix.SIGKILL || sig == unix.SIGSTOP:
		return "cannot catch it"
	case p.Stopped():
		return "is stopped"
	case !caught.has(sig) && !p.awaits(sig):
		return "has no handler for it"
	}
	if runtime := p.runtimeThatExitsOn(sig, caught); runtime != "" {
		switch handles, known := p.handlesItself(sig); {
		case known && !handles:
			return fmt.Sprintf("has no handler for it but the one that %s installs to exit", runtime)
		case !known && !p.hasSurvived(sig):
			return fmt.Sprintf("may catch it only to exit, as %s does; if it saves and lives on, prove that with `spot-agent rehearse`, "+
				"or ask with another signal, such as SIGRTMIN+1", runtime)
		}
	}
	for _, child := range p.forwardsTo() {
		if why := child.Unready(sig); why != "" {
			return fmt.Sprintf("passes it to %s, which %s", child, why)
		}
	}
	return ""
}

// runtimeThatExitsOn names what may have caught sig on the program's behalf, or is "".
func (p Process) runtimeThatExitsOn(sig syscall.Signal, caught signalMask) string {
	if !caught.has(sig) {
		return ""
	}
	if crashSignals.has(sig) {
		return "nearly every runtime"
	}
	maps := p.read("maps")
	for _, r := range runtimes {
		if r.exitsOn.has(sig) && caught&r.catches == r.catches && (r.file == nil || r.file.Match(maps)) {
			return r.name
		}
	}
	if p.executable() == "bash" { // a subshell can be left with only some of those handlers
		if handles, known := p.handlesItself(sig); known && !handles {
			return "bash"
		}
	}
	return ""
}

func (p Process) forwardsTo() (children []Process) {
	if slices.Contains(forwarders, p.executable()) {
		for _, child := range readFamily().children[p.PID] {
			children = append(children, identify(child))
		}
	}
	return children
}

// awaits reports whether sig can only go to a sigwait or a signalfd. Being blocked
// is not enough: programs block signals while they start, and for a fork.
func (p Process) awaits(sig syscall.Signal) bool {
	threads, _ := filepath.Glob(p.path("task/*"))
	waiting := false
	for _, thread := range threads {
		status, err := os.ReadFile(thread + "/status")
		if err != nil || maskIn(status, "SigBlk").has(sig) || bytes.Contains(status, []byte("\nState:\tZ")) {
			continue
		}
		// The kernel unblocks the signals that a thread waits for.
		if waiting = awaitedBy(thread).has(sig); !waiting {
			return false
		}
	}
	return waiting || p.hasSignalfdFor(sig)
}

// awaitedBy reads the set that a thread has passed to sigwait, if it is in there.
func awaitedBy(thread string) signalMask {
	var number int
	var set int64
	call, _ := os.ReadFile(thread + "/syscall")
	if _, err := fmt.Sscan(string(call), &number, &set); err != nil || number != unix.SYS_RT_SIGTIMEDWAIT {
		return 0
	}
	memory, err := os.Open(thread + "/mem")
	if err != nil {
		return 0
	}
	defer memory.Close()
	var mask [8]byte
	_, _ = memory.ReadAt(mask[:], set)
	return signalMask(binary.NativeEndian.Uint64(mask[:]))
}
