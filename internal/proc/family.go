package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// familyPoll is how often a Family looks for new processes where the kernel does not report forks.
const familyPoll = 25 * time.Millisecond

// Family follows some processes, its heads, and all that descend from them, also after
// those have been given another parent. It is safe for concurrent use.
type Family struct {
	exits  *exits
	closed chan struct{}
	// began is in clock ticks since boot, as Process.Start is.
	began uint64

	mu    sync.Mutex
	heads map[int]*head
	// members has the descendants by PID. One that has ended stays, because its forks may
	// be reported later still.
	members map[int]*member
	orphans []Orphan
	// missedForks says that the kernel does not report forks, or has lost some.
	missedForks bool
}

// Orphan is a descendant that has outlived both its head and its parent.
type Orphan struct {
	Process
	// Head is the head's PID. Session is the head's too, or 0 if that is unknown.
	Head, Session int
}

type head struct {
	Process
	group, session int
	// swept says that it has exited, and its group has been searched since.
	swept bool
}

type member struct {
	// Process has only a PID until it has been looked at.
	Process
	head          *head
	ended, orphan bool
}

// WatchFamily starts watching. Call it before whatever may end the heads.
func WatchFamily(heads []Process) *Family {
	f := &Family{exits: newExits(), closed: make(chan struct{}), began: ticksSinceBoot(), heads: map[int]*head{}, members: map[int]*member{}}
	f.missedForks = f.exits.events == nil
	for _, p := range heads {
		f.AddHead(p)
	}
	if f.missedForks {
		go f.poll()
	} else {
		go f.exits.awaitEvents(f.onEvents)
	}
	return f
}

// AddHead follows one more process.
func (f *Family) AddHead(p Process) {
	f.exits.watch(p)
	h := &head{Process: p}
	if stat, err := readStat(p.PID); err == nil && stat.Starttime == p.Start {
		h.group, h.session = stat.PGRP, stat.Session
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heads[p.PID] = h
	delete(f.members, p.PID)
	f.add(h, p.Descendants())
}

// Adopt follows processes as descendants of parent. That is a head, or else has exited, and led a session.
func (f *Family) Adopt(parent Process, descendants []Process) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.heads[parent.PID]
	if h == nil {
		h = &head{Process: parent, session: parent.PID, swept: true}
	}
	f.add(h, descendants)
}

func (f *Family) add(h *head, descendants []Process) {
	for _, p := range descendants {
		if m := f.members[p.PID]; f.heads[p.PID] == nil && (m == nil || m.ended) {
			f.members[p.PID] = &member{Process: p, head: h}
		}
	}
}

// DescendantsOf lists those of a head that were alive at the last look, oldest first.
func (f *Family) DescendantsOf(p Process) (found []Process) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		if m.head.PID == p.PID && !m.ended && m.Start != 0 {
			found = append(found, m.Process)
		}
	}
	slices.SortFunc(found, byAge)
	return found
}

// IsNew reports whether p was started no earlier than the watching, to within a clock tick.
func (f *Family) IsNew(p Process) bool { return p.Start >= f.began }

// Orphans lists all that were ever seen as such. It lacks none that a head, or an orphan,
// left behind by exiting before the call.
func (f *Family) Orphans() []Orphan {
	f.mu.Lock()
	defer f.mu.Unlock()
	// One that has ended during a look may have forked just before.
	const mostLooks = 4
	for range mostLooks {
		if f.takeEvents(); !f.look() {
			break
		}
	}
	return slices.Clone(f.orphans)
}

// Close stops watching. Call it once.
func (f *Family) Close() {
	close(f.closed)
	f.exits.close()
}

// look reports whether it found that a member has ended.
func (f *Family) look() (ended bool) {
	gone := map[*head]bool{}
	for _, h := range f.heads {
		if gone[h] = h.Exited(); f.missedForks && !gone[h] {
			f.add(h, h.Descendants())
		} else if f.missedForks && !h.swept {
			h.swept = true
			f.add(h, f.straysIn(h.group))
		}
	}
	for _, m := range f.members {
		if m.ended || !gone[m.head] && !m.head.swept {
			continue
		}
		stat, err := readStat(m.PID)
		if m.ended = err != nil || isDead(stat) || m.Start != 0 && stat.Starttime != m.Start; m.ended {
			ended = true
			continue
		}
		if m.Process = identify(stat); f.missedForks {
			f.add(m.head, m.children())
		}
		if !m.orphan && !f.has(stat.PPID) {
			m.orphan, f.orphans = true, append(f.orphans, Orphan{m.Process, m.head.PID, m.head.session})
			f.exits.watch(m.Process)
		}
	}
	return ended
}

// has reports whether pid is one of the family that is still there.
func (f *Family) has(pid int) bool {
	m := f.members[pid]
	return m != nil && !m.ended || f.heads[pid] != nil && !f.heads[pid].Exited()
}

// straysIn finds what a head may have started between two looks: the new processes of its
// group whose parent is outside it.
func (f *Family) straysIn(group int) (strays []Process) {
	all := readFamily().groups[group]
	for _, stat := range all {
		hasParent := slices.ContainsFunc(all, func(other procfs.ProcStat) bool { return other.PID == stat.PPID })
		if group > 1 && stat.Starttime >= f.began && stat.PID != group && !hasParent {
			strays = append(strays, identify(stat))
		}
	}
	return strays
}

func (f *Family) poll() {
	ticker := time.NewTicker(familyPoll)
	defer ticker.Stop()
	for {
		select {
		case <-f.closed:
			return
		case <-ticker.C:
			f.Orphans()
		}
	}
}

func (f *Family) forked(parent, child int) {
	h := f.heads[parent]
	if m := f.members[parent]; m != nil {
		h = m.head
	}
	switch known := f.members[child]; {
	case f.heads[child] != nil:
	case h != nil && (known == nil || known.ended):
		f.members[child] = &member{Process: Process{PID: child}, head: h}
	case h == nil && known != nil && (known.Start == 0 || known.Exited()): // another has its PID now
		delete(f.members, child)
	}
}

// takeEvents reports whether a head or an orphan has exited.
func (f *Family) takeEvents() (exited bool) {
	changes, lost := f.exits.drain()
	f.missedForks = f.missedForks || lost
	for _, c := range changes {
		if m := f.members[c.pid]; c.child != 0 {
			f.forked(c.pid, c.child)
		} else if f.heads[c.pid] != nil || m != nil && m.orphan {
			exited = true
		}
	}
	return exited
}

// onEvents looks at once after an exit, since an orphan may not last until the next call of Orphans.
func (f *Family) onEvents() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.takeEvents() {
		f.look()
	}
}

// Descendants lists the live processes below this one, parents first.
func (p Process) Descendants() []Process {
	children := Process.children
	if !hasChildrenFiles() {
		all := readFamily()
		children = func(p Process) (found []Process) {
			for _, stat := range all.children[p.PID] {
				found = append(found, identify(stat))
			}
			return found
		}
	}
	if p.Exited() {
		return nil
	}
	found := children(p)
	for i := 0; i < len(found); i++ {
		found = append(found, children(found[i])...)
	}
	return found
}

// hasChildrenFiles is false of a kernel without CONFIG_PROC_CHILDREN.
var hasChildrenFiles = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/self/task/" + strconv.Itoa(os.Getpid()) + "/children")
	return err == nil
})

func (p Process) children() (found []Process) {
	for _, thread := range p.list("task") {
		for field := range strings.FieldsSeq(string(p.read("task/" + thread + "/children"))) {
			pid, _ := strconv.Atoi(field)
			if child, err := Find(pid); err == nil {
				found = append(found, child)
			}
		}
	}
	return found
}

// LeftBy lists what a command that has exited left running: the rest of its session, and
// the processes no older than it that carry all of its variables.
func LeftBy(command Process, variables []string) (left []Process) {
	processes, _ := liveProcesses()
	for _, stat := range processes {
		if stat.Starttime >= command.Start && stat.PPID != os.Getpid() && (stat.Session == command.PID || identify(stat).carries(variables)) {
			left = append(left, identify(stat))
		}
	}
	return left
}

// JustStarted identifies a child of the agent's that has not been reaped, even if it has exited.
func JustStarted(pid int) Process {
	stat, _ := readStat(pid)
	return Process{PID: pid, Start: stat.Starttime, Name: stat.Comm}
}
