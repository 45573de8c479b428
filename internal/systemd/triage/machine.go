package triage

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"spot-agent/internal/systemd/manager"
)

// machine is one look at the processes and their sockets. It reads only /proc, so
// no dead mount holds it up.
type machine struct {
	// agent is the process whose children are the handlers' commands.
	agent     int
	processes map[int]process
	// holders has the processes that have each socket open, by its inode.
	holders   map[uint64][]int
	listeners []listener
	links     []link
	// connections holds the TCP connections within this machine, those just closed too.
	connections map[connection]bool
}

// maxCommandLine bounds the cost of matching one.
const maxCommandLine = 4 << 10

type process struct {
	parent            int
	name, commandLine string
	// unit is its service or scope, or "".
	unit    string
	network string
	// handler is set on a command of the agent's.
	handler string
	// files has its descriptors, by the path that they have open.
	files map[string][]string
	// work changes whenever it has run.
	work uint64
}

func lookAtMachine(agent int) (*machine, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	m := &machine{agent: agent, processes: map[int]process{}, holders: map[uint64][]int{}, connections: map[connection]bool{}}
	for _, p := range all {
		m.add(p)
	}
	m.findTCP()
	return m, m.findUnix()
}

func (m *machine) add(source procfs.Proc) {
	const kernelThread = 0x200000
	stat, err := source.Stat()
	if err != nil || stat.Flags&kernelThread != 0 {
		return
	}
	dir := fmt.Sprint("/proc/", source.PID)
	p := process{parent: stat.PPID, name: stat.Comm, unit: unitOf(source.PID), files: map[string][]string{}}
	p.network, _ = os.Readlink(dir + "/ns/net")
	scheduled, _ := source.Schedstat()
	p.work = scheduled.RunTimeslices + uint64(stat.UTime+stat.STime) + uint64(stat.CMinFlt)
	// These two read the process's memory, which waits for one that is stuck in a page fault.
	if stat.State != "D" {
		args, _ := source.CmdLine()
		line := strings.Join(args, " ")
		p.commandLine = line[:min(len(line), maxCommandLine)]
	}
	if stat.State != "D" && p.parent == m.agent {
		environment, _ := source.Environ()
		for _, variable := range environment {
			if name, found := strings.CutPrefix(variable, "SPOT_HANDLER="); found {
				p.handler = name
			}
		}
	}
	descriptors, _ := os.ReadDir(dir + "/fd")
	for _, entry := range descriptors {
		descriptor := dir + "/fd/" + entry.Name()
		target, _ := os.Readlink(descriptor)
		if number, isSocket := strings.CutPrefix(target, "socket:["); isSocket {
			inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64)
			m.holders[inode] = append(m.holders[inode], source.PID)
		} else if filepath.IsAbs(target) {
			p.files[target] = append(p.files[target], descriptor)
		}
	}
	m.processes[source.PID] = p
}

var containerID = regexp.MustCompile(`docker[-/]([0-9a-f]{64})`)

// containerOf returns the ID of the Docker container that a unit stands for, or "".
func containerOf(unit string) string {
	if match := containerID.FindStringSubmatch(unit); match != nil {
		return match[1]
	}
	return ""
}

// unitOf makes up a scope for a container whose engine does without systemd's.
func unitOf(pid int) string {
	if chain := manager.Of(pid); len(chain) > 0 && isWorkload(chain[len(chain)-1]) {
		return chain[len(chain)-1]
	}
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if id := containerOf(string(cgroups)); id != "" {
		return "docker-" + id + ".scope"
	}
	return ""
}

func (m *machine) unitsOf(pids []int) (names []string) {
	for _, pid := range pids {
		names = append(names, m.processes[pid].unit)
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
}

func (m *machine) where(test func(pid int, p process) bool) (pids []int) {
	for pid, p := range m.processes {
		if test(pid, p) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (m *machine) containers() []string {
	return slices.DeleteFunc(m.unitsOf(slices.Collect(maps.Keys(m.processes))), func(unit string) bool { return containerOf(unit) == "" })
}

// ancestors leaves out init, and includes the processes themselves.
func (m *machine) ancestors(pids []int) (all []int) {
	for _, pid := range pids {
		// A PID that was reused during the look could make a loop.
		for depth := 0; pid > 1 && depth < 256; pid, depth = m.processes[pid].parent, depth+1 {
			all = append(all, pid)
		}
	}
	return all
}

// family returns the processes with all their descendants.
func (m *machine) family(pids []int) []int {
	return m.where(func(pid int, _ process) bool {
		return slices.ContainsFunc(m.ancestors([]int{pid}), func(ancestor int) bool { return slices.Contains(pids, ancestor) })
	})
}

func (m *machine) commandsOf(handler string) []int {
	return m.family(m.where(func(_ int, p process) bool { return p.handler == handler }))
}

// writersOf finds who is writing a file that matches a pattern, lies below one,
// or has a temporary name for one.
func (m *machine) writersOf(patterns []string) []int {
	return m.where(func(_ int, p process) bool {
		for path, descriptors := range p.files {
			if slices.ContainsFunc(patterns, func(pattern string) bool { return belongsTo(path, pattern) }) && slices.ContainsFunc(descriptors, isWriting) {
				return true
			}
		}
		return false
	})
}

func belongsTo(path, pattern string) bool {
	draft := filepath.Join(filepath.Dir(pattern), "*"+filepath.Base(pattern)+"*")
	for ; path != "/"; path = filepath.Dir(path) {
		if matches, _ := filepath.Match(draft, path); matches || path == pattern {
			return true
		}
	}
	return false
}

func isWriting(descriptor string) bool {
	info, err := os.Lstat(descriptor)
	return err == nil && info.Mode()&0o200 != 0
}
