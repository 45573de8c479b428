package proc

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Children has the live processes by the PID of their parent, as one look found them.
type Children map[int][]Process

// ListChildren looks at every process.
func ListChildren() Children {
	children := Children{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if stat, err := readStat(pid); err == nil && !isDead(stat) {
				children[stat.PPID] = append(children[stat.PPID], identify(stat))
			}
		}
	}
	return children
}

// Below lists all that descends from a process, parents first.
func (c Children) Below(pid int) []Process {
	all := append([]Process(nil), c[pid]...)
	for i := 0; i < len(all); i++ {
		all = append(all, c[all[i].PID]...)
	}
	return all
}

// Executable is the name of the file that it runs. Name is that of the script, for an interpreter.
func (p Process) Executable() string {
	target, _ := os.Readlink(p.path("exe"))
	return filepath.Base(target)
}

// Variable returns one of the environment with which it was started, or "".
func (p Process) Variable(name string) string {
	for variable := range strings.SplitSeq(string(p.read("environ")), "\x00") {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

// WorkingFolder is "" if it cannot be read.
func (p Process) WorkingFolder() string {
	folder, _ := os.Readlink(p.path("cwd"))
	return folder
}
