package triage

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
)

const (
	// visitTimeout is how long a server waits that a target may have visited. A busy job
	// runs all the time, so any local client's visit looks like one of its own.
	visitTimeout = 3 * time.Second
	// socketTimeout bounds the look at socket files, which may lie on a dead mount.
	socketTimeout = 500 * time.Millisecond
)

// Survey follows whom the handlers talk to.
//
// A client such as psql or curl connects for milliseconds, between two looks. Such
// a visit leaves a trace, but not the client's name. It is put down to each handler
// whose processes have run since the last look, and so not to one that sleeps.
type Survey struct {
	agent   int
	machine *machine
	// reached has, by handler and unit, when the handler was last seen to reach it.
	// The zero time stands for as long as the handler runs.
	reached map[string]map[string]time.Time
	sockets socketTimes
}

// NewSurvey follows the commands of the agent that has this PID.
func NewSurvey(agent int) *Survey {
	return &Survey{agent: agent, reached: map[string]map[string]time.Time{}}
}

// Glance takes one look, and leaves nothing changed.
func (s *Survey) Glance() (err error) {
	s.machine, err = lookAtMachine(s.agent)
	return err
}

// Look is Glance, and also notes who was visited since the last Look.
func (s *Survey) Look(uses []Use) error {
	before := s.machine
	if err := s.Glance(); err != nil {
		s.machine = before
		return err
	}
	s.note(uses, before, s.machine.visitedByTCP(before), s.sockets.visited(s.machine))
	return nil
}

func (s *Survey) note(uses []Use, before *machine, byPort, bySocket []string) {
	m := s.machine
	for _, use := range uses {
		reached := s.reached[use.Handler]
		if reached == nil {
			reached = map[string]time.Time{}
			s.reached[use.Handler] = reached
		}
		targets := m.targetsOf(use)
		if m.haveRun(targets, before) {
			// The agent itself visits the engine's socket, to find its targets.
			for _, unit := range slices.Concat(byPort, slices.DeleteFunc(slices.Clone(bySocket), func(unit string) bool { return unit == dockerUnit })) {
				if last, known := reached[unit]; !known || !last.IsZero() {
					reached[unit] = time.Now()
				}
			}
		}
		// A job is between two files, or a script between two queries, at many a look.
		forGood := append(m.touchedBy(use), m.serversOf(targets)...)
		if use.Polls || m.haveRun(m.commandsOf(use.Handler), before) {
			forGood = slices.Concat(forGood, byPort, bySocket)
		}
		for _, unit := range forGood {
			reached[unit] = time.Time{}
		}
	}
}

func (s *Survey) reachedBy(handler string) (names []string) {
	for unit, last := range s.reached[handler] {
		if last.IsZero() || time.Since(last) < visitTimeout {
			names = append(names, unit)
		}
	}
	return names
}

func (m *machine) haveRun(pids []int, before *machine) bool {
	return before != nil && slices.ContainsFunc(pids, func(pid int) bool { return m.processes[pid].work != before.processes[pid].work })
}

// visitedByTCP lists the units with a connection that was both opened and closed
// since before. The kernel remembers one for a minute.
func (m *machine) visitedByTCP(before *machine) []string {
	if before == nil {
		return nil
	}
	ports := map[uint64]bool{}
	for c, open := range m.connections {
		if _, known := before.connections[c]; !open && !known {
			ports[uint64(c.remote.Port())] = true
		}
	}
	var servers []int
	for _, l := range m.listeners {
		if ports[l.port] {
			servers = append(servers, l.pids...)
		}
	}
	return m.unitsOf(servers)
}

// socketTimes finds visits to Unix sockets by their files' access times.
type socketTimes struct {
	// busy is held by a look, which may be stuck for good.
	busy     sync.Mutex
	accessed map[string]unix.Timespec
}

func (s *socketTimes) visited(m *machine) []string {
	if !s.busy.TryLock() {
		return nil
	}
	var servers []int
	if !async.Within(socketTimeout, func() {
		defer s.busy.Unlock()
		for _, l := range m.listeners {
			if l.path != "" && s.wasAccessed(l.path) {
				servers = append(servers, l.pids...)
			}
		}
	}) {
		return nil
	}
	return m.unitsOf(servers)
}

func (s *socketTimes) wasAccessed(path string) bool {
	file, err := confine.Resolve(path, confine.Write)
	if err != nil {
		return false
	}
	defer file.Close()
	last, known := s.accessed[path]
	if file.Stat.Mode&unix.S_IFMT != unix.S_IFSOCK || known && last == file.Stat.Atim {
		return false
	}
	// Under relatime the next connection counts only if the inode has changed since
	// the last one. Setting the time that it has is such a change.
	_ = unix.UtimesNano(file.Pinned(), []unix.Timespec{file.Stat.Atim, {Nsec: unix.UTIME_OMIT}})
	if s.accessed == nil {
		s.accessed = map[string]unix.Timespec{}
	}
	s.accessed[path] = file.Stat.Atim
	return known
}
