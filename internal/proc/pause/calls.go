package pause

import (
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// noCall is the number of the call of a thread that waits for a page of memory.
const noCall = -1

// harmlessCalls can wait long for a disk or a server, and change no file's content or name.
var harmlessCalls = append([]int{
	noCall, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNC, unix.SYS_SYNCFS, unix.SYS_SYNC_FILE_RANGE, unix.SYS_MSYNC,
	unix.SYS_READ, unix.SYS_READV, unix.SYS_PREAD64, unix.SYS_PREADV, unix.SYS_PREADV2, unix.SYS_READAHEAD, unix.SYS_FADVISE64,
	unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_STATFS, unix.SYS_FSTATFS, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2,
	unix.SYS_GETDENTS64, unix.SYS_READLINKAT, unix.SYS_CHDIR, unix.SYS_FCHDIR, unix.SYS_LSEEK, unix.SYS_CLOSE, unix.SYS_FLOCK, unix.SYS_FCNTL,
	unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_FGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR, unix.SYS_FLISTXATTR,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MLOCK,
}, olderHarmlessCalls...)

// call is the system call in which a thread sleeps.
type call struct {
	number int
	// words are its six arguments, the stack pointer and the program counter.
	words [8]uint64
}

// sleepsIn returns false for a thread that is running, in the kernel or outside it.
func (t *thread) sleepsIn() (c call, ok bool) {
	line, _ := os.ReadFile(threadFile(t.process.PID, t.id, "syscall"))
	number, rest, _ := strings.Cut(string(line), " ")
	var err error
	if c.number, err = strconv.Atoi(number); err != nil {
		return c, false
	}
	for i, word := range strings.Fields(rest) {
		if i < len(c.words) {
			c.words[i], _ = strconv.ParseUint(word, 0, 64)
		}
	}
	return c, true
}

// cannotWrite reports whether a thread that was told to stop, and has not yet, will
// change no file before it does. It stops on its way out of the kernel.
func (t *thread) cannotWrite() bool {
	if c, asleep := t.sleepsIn(); asleep && t.isHarmless(c) {
		return true
	}
	stat, err := readStat(t.id)
	return err == nil && stat.Flags&flagExiting != 0 // freeing much memory takes long
}

func (t *thread) isHarmless(c call) bool {
	const changes = unix.O_CREAT | unix.O_TRUNC
	switch c.number {
	case unix.SYS_OPENAT:
		return c.words[2]&changes == 0
	case sysOpen:
		return c.words[1]&changes == 0
	case sysVfork:
		return t.hasForked()
	case unix.SYS_CLONE:
		return c.words[0]&unix.CLONE_VFORK != 0 && t.hasForked()
	case unix.SYS_CLONE3:
		return t.readWord(c.words[0])&unix.CLONE_VFORK != 0 && t.hasForked()
	}
	return slices.Contains(harmlessCalls, c.number)
}

// hasForked reports whether the child that a vfork waits for exists, so that a search will find it.
func (t *thread) hasForked() bool {
	return slices.ContainsFunc(childrenOf(t.process.PID, []int{t.id}), func(pid int) bool {
		stat, err := readStat(pid)
		return err == nil && stat.Flags&flagForkedNoExec != 0
	})
}

// readWord reads the thread's memory, and gives zero if it cannot.
func (t *thread) readWord(address uint64) uint64 {
	var word [8]byte
	if memory, err := os.Open(threadFile(t.process.PID, t.id, "mem")); err == nil {
		_, _ = memory.ReadAt(word[:], int64(address))
		_ = memory.Close()
	}
	return binary.NativeEndian.Uint64(word[:])
}
