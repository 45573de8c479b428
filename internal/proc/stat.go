package proc

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A search reads the stat file of every process between the notice and the ask, and a large
// VM has thousands of them. So only the fields that this package uses are parsed.

// kernelThread is PF_KTHREAD.
const kernelThread = 0x200000

func readStat(pid int) (procfs.ProcStat, error) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	defer unix.Close(fd)
	var line [1024]byte
	n, err := unix.Read(fd, line[:])
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return parseStat(pid, line[:n])
}

func parseStat(pid int, line []byte) (procfs.ProcStat, error) {
	// These are counted after the name, which may hold spaces and brackets.
	const state, parent, group, session, flags, userTime, systemTime, threads, start = 0, 1, 2, 3, 6, 11, 12, 17, 19
	open, end := bytes.IndexByte(line, '('), bytes.LastIndexByte(line, ')')
	fields := strings.Fields(string(line[end+1:]))
	if open < 0 || end < open || len(fields) <= start {
		return procfs.ProcStat{}, errors.New("the process's stat file is cut short")
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 10, 64)
		return n
	}
	return procfs.ProcStat{
		PID: pid, Comm: string(line[open+1 : end]), State: fields[state],
		PPID: int(number(parent)), PGRP: int(number(group)), Session: int(number(session)), Flags: uint(number(flags)),
		UTime: uint(number(userTime)), STime: uint(number(systemTime)), NumThreads: int(number(threads)), Starttime: number(start),
	}, nil
}

// allPIDs is in rising order, and empty only if /proc cannot be read.
func allPIDs() (pids []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// liveProcesses leaves out the kernel's threads.
func liveProcesses() (all []procfs.ProcStat, err error) {
	for _, pid := range allPIDs() {
		if stat, err := readStat(pid); err == nil && !isDead(stat) && stat.Flags&kernelThread == 0 {
			all = append(all, stat)
		}
	}
	if len(all) == 0 { // the agent itself is one
		return nil, errors.New("/proc cannot be read")
	}
	return all, nil
}
