package proc

import "github.com/prometheus/procfs"

// Stopped reports whether SIGSTOP or the terminal holds the process.
func (p Process) Stopped() bool {
	stat, err := readStat(p.PID)
	return err == nil && stat.Starttime == p.Start && stat.State == "T"
}

// StoppedAround lists the stopped processes that a job cannot do without: its own,
// their descendants, and the rest of a pipeline that was stopped with one of them.
func StoppedAround(job []Process) (stopped []Process) {
	all := readFamily()
	var queue []procfs.ProcStat
	for _, p := range job {
		if stat, err := readStat(p.PID); err == nil && stat.Starttime == p.Start {
			if queue = append(queue, stat); stat.State == "T" && stat.PGRP > 1 {
				queue = append(queue, all.groups[stat.PGRP]...)
			}
		}
	}
	seen := map[int]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		if stat := queue[0]; !seen[stat.PID] {
			seen[stat.PID], queue = true, append(queue, all.children[stat.PID]...)
			if stat.State == "T" {
				stopped = append(stopped, identify(stat))
			}
		}
	}
	return stopped
}

// family has the live processes by parent and by process group.
type family struct{ children, groups map[int][]procfs.ProcStat }

func readFamily() family {
	f := family{map[int][]procfs.ProcStat{}, map[int][]procfs.ProcStat{}}
	processes, _ := liveProcesses()
	for _, stat := range processes {
		f.children[stat.PPID] = append(f.children[stat.PPID], stat)
		f.groups[stat.PGRP] = append(f.groups[stat.PGRP], stat)
	}
	return f
}
