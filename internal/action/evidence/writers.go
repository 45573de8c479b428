package evidence

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
)

// maxDescriptors bounds the time that a search for writers takes, and the size of its result.
const maxDescriptors = 10_000

// filesWithWriters lists, by id, the files that the visible processes have open for writing.
// Unlike a look at each file, it takes the same time however many files there are.
func filesWithWriters() (ids []uint64, complete bool) {
	seen := 0
	processes, pids := openAndList("/proc", -1)
	if processes == nil {
		return nil, false
	}
	defer processes.Close()
	for _, pid := range slices.DeleteFunc(pids, func(name string) bool { return !isNumber(name) }) {
		folder, descriptors := openAndList("/proc/"+pid+"/fd", maxDescriptors+1)
		if folder == nil {
			continue
		}
		if seen += len(descriptors); seen <= maxDescriptors {
			ids = append(ids, writtenThrough(int(folder.Fd()), descriptors)...)
		}
		if _ = folder.Close(); seen > maxDescriptors {
			return nil, false
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), true
}

func isBusy(f *entry) bool {
	busy, err := proc.OpenForWriting(f.path())
	return busy || err != nil
}

// busyAmong returns isBusy, or for very many files a quicker test, which looks at each
// one only if it has changed lately: a search of the processes misses a mapping.
func busyAmong(files []*entry) func(*entry) bool {
	if len(files) <= manyNames {
		return isBusy
	}
	open, complete := filesWithWriters()
	lately := kernelNow() - int64(time.Minute)
	return func(f *entry) bool { return (!complete || f.changed > lately || has(open, f.id())) && isBusy(f) }
}

func openAndList(path string, limit int) (folder *os.File, names []string) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil
	}
	folder = os.NewFile(uintptr(fd), path)
	names, _ = folder.Readdirnames(limit)
	return folder, names
}

func writtenThrough(folder int, descriptors []string) (ids []uint64) {
	for _, name := range descriptors {
		// What the kernel has cached will do, and a dead mount would not answer.
		file, err := statAt(folder, name, unix.AT_STATX_DONT_SYNC)
		var link unix.Stat_t
		if err == nil && file.kind == unix.S_IFREG && file.hardLinks > 0 &&
			unix.Fstatat(folder, name, &link, unix.AT_SYMLINK_NOFOLLOW) == nil && link.Mode&unix.S_IWUSR != 0 {
			ids = append(ids, file.id())
		}
	}
	return ids
}
