package pause

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"spot-agent/internal/proc"
)

// Flags of a process or thread, from the kernel's sched.h.
const (
	flagExiting      = 0x4
	flagForkedNoExec = 0x40
	flagKernelThread = 0x200000
)

var (
	shells       = []string{"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh", "nu"}
	multiplexers = []string{"tmux", "tmux:", "screen", "SCREEN", "zellij", "dtach", "abduco"}
)

// Job returns the process that started the job which p belongs to (p itself if it is alone).
// That is its highest ancestor in its session, below whatever starts unrelated jobs too.
func Job(p proc.Process) proc.Process {
	stat, err := readStat(p.PID)
	if err != nil || stat.Starttime != p.Start {
		return p
	}
	for exempt := lineage(); ; {
		parent, err := readStat(stat.PPID)
		// A parent that is younger than its child only reuses the PID.
		if err != nil || parent.Session != stat.Session || parent.Starttime > stat.Starttime || exempt.covers(identify(parent)) || servesAPerson(parent) {
			return p
		}
		p, stat = identify(parent), parent
	}
}

// Descendants returns all live processes below these, not including them.
func Descendants(of []proc.Process) (below []proc.Process) {
	children, seen := readFamily(), map[int]bool{}
	queue := slices.DeleteFunc(slices.Clone(of), proc.Process.Exited)
	for _, p := range queue {
		seen[p.PID] = true
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, child := range children[queue[0].PID] {
			if !seen[child.PID] {
				seen[child.PID], queue, below = true, append(queue, child), append(below, child)
			}
		}
	}
	return below
}

// Exempt reports whether p is no part of any job: the agent, its ancestors, its tracers,
// PID 1 and the kernel's threads.
func Exempt(p proc.Process) bool { return lineage().covers(p) }

// ancestry has the start times of this process and its ancestors, by PID.
type ancestry map[int]uint64

func lineage() ancestry {
	line := ancestry{}
	for stat, err := readStat(os.Getpid()); err == nil; stat, err = readStat(stat.PPID) {
		line[stat.PID] = stat.Starttime
	}
	return line
}

func (a ancestry) has(p proc.Process) bool {
	start, found := a[p.PID]
	return found && start == p.Start
}

func (a ancestry) covers(p proc.Process) bool {
	if a.has(p) || p.PID == 1 {
		return true
	}
	stat, err := readStat(p.PID)
	return err == nil && (stat.Flags&flagKernelThread != 0 || isTracer(identify(stat)))
}

// isTracer goes by as much of the name as the kernel keeps.
func isTracer(p proc.Process) bool { return p.Name == tracerName[:15] }

// servesAPerson reports whether it is an interactive shell or a terminal multiplexer.
func servesAPerson(stat procfs.ProcStat) bool {
	name, _, _ := strings.Cut(stat.Comm, " ")
	if !slices.Contains(shells, name) {
		return slices.Contains(multiplexers, name)
	}
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", stat.PID))
	args := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	interactive := false
	for i := 1; i < len(args); i++ {
		switch arg := args[i]; {
		case slices.Contains([]string{"--rcfile", "--init-file", "--init-command", "-C", "-o", "+o", "-O", "+O"}, arg):
			i++ // its value is no script
		case strings.HasPrefix(arg, "--"):
			interactive = interactive || arg == "--interactive"
		case strings.HasPrefix(arg, "-"):
			interactive = interactive || strings.Contains(arg, "i")
		case !strings.HasPrefix(arg, "+"):
			return false // a script, or the command of -c
		}
	}
	// The subshell of `(a; b) &` has the arguments of the shell that it was forked from.
	if stat.Flags&flagForkedNoExec != 0 {
		return false
	}
	// With no terminal it reads a script from its input.
	return interactive || stat.TTY != 0
}

// readFamily has the live processes by their parent's PID.
func readFamily() map[int][]proc.Process {
	children := map[int][]proc.Process{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		// A zombie with threads is a first thread that has left the others working.
		if stat, err := process.Stat(); err == nil && (stat.State != "Z" && stat.State != "X" || stat.NumThreads > 1) {
			children[stat.PPID] = append(children[stat.PPID], identify(stat))
		}
	}
	return children
}

func readStat(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

func identify(stat procfs.ProcStat) proc.Process {
	return proc.Process{PID: stat.PID, Start: stat.Starttime, Name: stat.Comm}
}
