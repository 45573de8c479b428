package proc

import (
	"os"
	"slices"
	"strings"
	"syscall"
)

// Leftovers are the process groups of commands that an earlier agent left running.
// They are the group that Leader led, if known, and those of session leaders that
// carry all of Variables: the agent may have died before it could note the leader.
type Leftovers struct {
	Leader    Process
	Variables []string

	// dying has the groups that the last Kill found. A killed process loses its
	// variables well before it closes its files.
	dying []int
}

// Kill kills them, and reports whether any process of theirs was still there.
func (l *Leftovers) Kill() (found bool) {
	processes, _ := liveProcesses()
	// A PID is not reused while a group bears it, so the group is still the
	// leader's unless another process has the PID now.
	holder, err := readStat(l.Leader.PID)
	groupIsLeaders := l.Leader.PID > 1 && (err != nil || holder.Starttime == l.Leader.Start)
	var dying []int
	for _, stat := range processes {
		if stat.PID == os.Getpid() || stat.PGRP <= 1 || stat.PGRP != stat.Session {
			continue
		}
		if groupIsLeaders && stat.PGRP == l.Leader.PID || identify(stat).carries(l.Variables) {
			_ = syscall.Kill(-stat.PGRP, syscall.SIGKILL)
		} else if !slices.Contains(l.dying, stat.PGRP) {
			continue
		}
		dying = append(dying, stat.PGRP)
	}
	l.dying = dying
	return len(dying) > 0
}

func (p Process) carries(variables []string) bool {
	environment := strings.Split(string(p.read("environ")), "\x00")
	return len(variables) > 0 && !slices.ContainsFunc(variables, func(v string) bool { return !slices.Contains(environment, v) })
}
