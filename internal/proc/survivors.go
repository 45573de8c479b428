package proc

import (
	"fmt"
	"maps"
	"os"
	"sync"
	"syscall"
)

// survival is a signal that a process has outlived.
type survival struct {
	pid   int
	start uint64
	sig   syscall.Signal
	// auxv changes with an exec, after which the program has to install its handler anew.
	auxv string
}

var survivals = struct {
	sync.Mutex
	seen map[survival]bool
}{seen: map[survival]bool{}}

func (p Process) auxv() []byte {
	auxv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/auxv", p.PID))
	return auxv
}

func (p Process) survivalOf(sig syscall.Signal) survival {
	return survival{p.PID, p.Start, sig, string(p.auxv())}
}

// NoteSurvived tells Unready that the process has answered sig. If it is still
// there when Unready asks, it has a handler of its own.
func (p Process) NoteSurvived(sig syscall.Signal) {
	for _, child := range p.forwardsTo() {
		child.NoteSurvived(sig)
	}
	survived := p.survivalOf(sig)
	survivals.Lock()
	defer survivals.Unlock()
	if !survivals.seen[survived] {
		maps.DeleteFunc(survivals.seen, func(s survival, _ bool) bool { return Process{PID: s.pid, Start: s.start}.Exited() })
		survivals.seen[survived] = true
	}
}

func (p Process) hasSurvived(sig syscall.Signal) bool {
	survived := p.survivalOf(sig)
	survivals.Lock()
	defer survivals.Unlock()
	return survivals.seen[survived]
}
