package pause

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
)

var errBusy = errors.New("another pause holds it")

// search finds the threads that one pause is to hold.
type search struct {
	processes    []proc.Process
	known        map[int]bool
	withChildren bool
	exempt       ancestry
}

func newSearch(r request, exempt ancestry) *search {
	s := &search{known: map[int]bool{}, withChildren: r.WithChildren, exempt: exempt}
	for _, p := range r.Processes {
		// The job that has called `spot-agent save` is the agent's ancestor, and may be the writer. This runs in the tracer.
		if exempt.has(p) && p.PID != 1 && p.PID != os.Getpid() && p.PID != os.Getppid() && !s.known[p.PID] {
			s.processes, s.known[p.PID] = append(s.processes, p), true
		} else if !p.Exited() {
			s.add(p)
		}
	}
	return s
}

func (s *search) add(p proc.Process) {
	if !s.known[p.PID] && !s.exempt.covers(p) {
		s.processes = append(s.processes, p)
	}
	s.known[p.PID] = true
}

// seizeNew seizes the threads that were not seized yet, and reports whether it met any.
func (s *search) seizeNew(all *threads) (grew bool, err error) {
	for i := 0; i < len(s.processes); i++ {
		p := s.processes[i]
		ids := threadsOf(p.PID)
		if p.Exited() { // after the listing, which is then known to be of this very process
			continue
		}
		for _, id := range ids {
			isNew, err := seizeOrExplain(all, p, id)
			if err != nil {
				return false, fmt.Errorf("%s cannot be paused: %w", p, err)
			}
			grew = grew || isNew
		}
		if !s.withChildren || s.exempt.has(p) {
			continue
		}
		for _, pid := range childrenOf(p.PID, ids) {
			if s.known[pid] {
				continue
			}
			if child, err := proc.Find(pid); err == nil {
				s.add(child)
			}
		}
	}
	return grew, nil
}

// seizeOrExplain tries again before it gives up: what stood in the way may have gone
// by the time it is looked for, as when another pause ends.
func seizeOrExplain(all *threads, p proc.Process, id int) (lookAgain bool, err error) {
	for range 3 {
		if lookAgain, err = all.seize(p, id); err != nil {
			lookAgain, err = judgeRefusal(p, id, err)
		}
		if err == nil || errors.Is(err, errBusy) {
			break
		}
	}
	return lookAgain, err
}

// judgeRefusal says why a thread could not be seized. One that has ended is no error,
// but it may have started another first, so the search has to look again.
func judgeRefusal(p proc.Process, id int, refusal error) (lookAgain bool, err error) {
	status := readStatus(p.PID, id)
	if state := status["State"]; state == "" || state[0] == 'X' || errors.Is(refusal, unix.ESRCH) {
		return true, nil
	} else if state[0] == 'Z' {
		return false, nil
	}
	if pid, _ := strconv.Atoi(status["TracerPid"]); pid != 0 {
		tracer, err := proc.Find(pid)
		if err != nil || isTracer(tracer) {
			return false, errBusy
		}
		return false, fmt.Errorf("%s is tracing it, and a process can have only one tracer", tracer)
	}
	return false, fmt.Errorf("%s (ptrace: %v)", whyForbidden(status), refusal)
}

func whyForbidden(status map[string]string) string {
	setting, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	scope := strings.TrimSpace(string(setting))
	own := readStatus(os.Getpid(), os.Getpid())
	capabilities, _ := strconv.ParseUint(own["CapEff"], 16, 64)
	switch {
	case scope == "3":
		return "kernel.yama.ptrace_scope is 3, which forbids all tracing"
	case capabilities&(1<<unix.CAP_SYS_PTRACE) != 0:
		return "a security module or a seccomp filter forbids the agent to trace it"
	case status["Uid"] != own["Uid"]:
		return "it is another user's, so the agent needs to be root, with CAP_SYS_PTRACE"
	case scope == "1" || scope == "2":
		return "kernel.yama.ptrace_scope is " + scope + ", so the agent needs to be root, with CAP_SYS_PTRACE"
	}
	return "the agent needs to be root, with CAP_SYS_PTRACE"
}

func threadFile(pid, id int, name string) string {
	return fmt.Sprintf("/proc/%d/task/%d/%s", pid, id, name)
}

// readStatus is empty for a thread that has gone.
func readStatus(pid, id int) map[string]string {
	content, _ := os.ReadFile(threadFile(pid, id, "status"))
	status := map[string]string{}
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(line, ":")
		status[key] = strings.TrimSpace(value)
	}
	return status
}

func threadsOf(pid int) []int {
	folder, err := os.Open(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	return numbers(names)
}

// childrenOf lists the processes that these threads of a process have started.
func childrenOf(pid int, threads []int) (children []int) {
	if !kernelListsChildren() {
		for _, child := range readFamily()[pid] {
			children = append(children, child.PID)
		}
		return children
	}
	for _, id := range threads {
		list, _ := os.ReadFile(threadFile(pid, id, "children"))
		children = slices.Concat(children, numbers(strings.Fields(string(list))))
	}
	return children
}

var kernelListsChildren = sync.OnceValue(func() bool { return unix.Access("/proc/thread-self/children", unix.F_OK) == nil })

func numbers(words []string) (parsed []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			parsed = append(parsed, n)
		}
	}
	return parsed
}
