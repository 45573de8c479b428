package proc

import (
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

// survivals is the set of those that were noted, as its keys.
var survivals sync.Map

func (p Process) survivalOf(sig syscall.Signal) survival {
	return survival{p.PID, p.Start, sig, string(p.read("auxv"))}
}

// NoteSurvived tells Unready that the process has answered sig. If it is still
// there when Unready asks, it has a handler of its own.
func (p Process) NoteSurvived(sig syscall.Signal) {
	for _, child := range p.forwardsTo() {
		child.NoteSurvived(sig)
	}
	survivals.Store(p.survivalOf(sig), true)
	for key := range survivals.Range {
		if s := key.(survival); (Process{PID: s.pid, Start: s.start}).Exited() {
			survivals.Delete(key)
		}
	}
}

func (p Process) hasSurvived(sig syscall.Signal) bool {
	_, survived := survivals.Load(p.survivalOf(sig))
	return survived
}
