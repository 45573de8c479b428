// Package openfiles knows which files are open for writing, by whom and since when. From that it
// tells a job's standing state, such as a log or a database, from a save that is under way.
package openfiles

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
)

// ID names a file within one boot.
type ID struct{ Device, Inode uint64 }

// descriptor is one through which a process can write.
type descriptor struct {
	pid, fd int
	canRead bool
}

func (d descriptor) path(folder string) string {
	return fmt.Sprintf("/proc/%d/%s/%d", d.pid, folder, d.fd)
}

func (d descriptor) appends() bool { return d.flags()&unix.O_APPEND != 0 }

func (d descriptor) flags() uint64 {
	info, _ := os.ReadFile(d.path("fdinfo"))
	_, rest, _ := strings.Cut(string(info), "flags:\t")
	octal, _, _ := strings.Cut(rest, "\n")
	flags, _ := strconv.ParseUint(octal, 8, 64)
	return flags
}

// numbersIn lists the names in a folder of /proc that are numbers.
func numbersIn(folder *os.File) (numbers []int) {
	names, _ := folder.Readdirnames(-1)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func allPIDs() []int {
	folder, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer folder.Close()
	return numbersIn(folder)
}

// sweep goes through every descriptor that the agent may see.
func sweep(found func(descriptor, *unix.Statx_t)) {
	for _, pid := range allPIDs() {
		dir, err := unix.Open(fmt.Sprintf("/proc/%d/fd", pid), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		folder := os.NewFile(uintptr(dir), "descriptors")
		for _, fd := range numbersIn(folder) {
			// The link's own mode is that of the descriptor. DONT_SYNC keeps a dead mount from being asked.
			var link unix.Stat_t
			var stat unix.Statx_t
			if name := strconv.Itoa(fd); unix.Fstatat(dir, name, &link, unix.AT_SYMLINK_NOFOLLOW) == nil && link.Mode&unix.S_IWUSR != 0 &&
				unix.Statx(dir, name, unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink > 0 {
				found(descriptor{pid, fd, link.Mode&unix.S_IRUSR != 0}, &stat)
			}
		}
		folder.Close()
	}
}

func idOf(stat *unix.Statx_t) ID { return ID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino} }

// Mappers returns the processes that can write to a file through a mapping.
func Mappers() map[ID][]proc.Process {
	mappers := map[ID][]proc.Process{}
	for _, pid := range allPIDs() {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		for line := range bytes.Lines(maps) {
			// The fields are the addresses, the access, the offset, the device, the inode and the path.
			if _, rest, _ := bytes.Cut(line, []byte(" ")); len(rest) < 4 || rest[1] != 'w' || rest[3] != 's' || bytes.HasSuffix(line, []byte(" (deleted)\n")) {
				continue
			}
			var start, end, offset, inode uint64
			var major, minor uint32
			var access string
			if _, err := fmt.Sscanf(string(line), "%x-%x %s %x %x:%x %d", &start, &end, &access, &offset, &major, &minor, &inode); err != nil {
				continue
			}
			id, isSure := MappedFile(pid, start, end)
			if !isSure {
				id = ID{unix.Mkdev(major, minor), inode}
			}
			if p, err := proc.Find(pid); err == nil && !slices.Contains(mappers[id], p) {
				mappers[id] = append(mappers[id], p)
			}
		}
	}
	return mappers
}

// MappedFile names the file of a mapping as stat does, which on btrfs and overlayfs the list of mappings does not. It needs root.
func MappedFile(pid int, start, end uint64) (_ ID, isSure bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/map_files/%x-%x", pid, start, end), unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
	return idOf(&stat), err == nil
}

// HasWriter asks the kernel, in microseconds, whether anyone has f's file open or mapped for writing.
// It cannot tell for another user's file unless the agent is root, nor on a file server.
func HasWriter(f *os.File) (hasWriter, canTell bool) {
	// A read lease is refused exactly while there is a writer.
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
		return false, true
	}
	canTell = errors.Is(err, unix.EAGAIN) && IsLocal(f)
	return canTell, canTell
}

// IsLocal is false for a file on a server, whose leases and deletions work in other ways.
func IsLocal(f *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(f.Fd()), &stat) == nil &&
		!slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC}, uint32(stat.Type))
}

// startOf dates a process, to a hundredth of a second.
func startOf(p proc.Process) time.Time {
	const tick = 10 * time.Millisecond
	return time.Now().Add(time.Duration(p.Start)*tick - proc.SinceBoot())
}
