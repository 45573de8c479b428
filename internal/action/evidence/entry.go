package evidence

import (
	"errors"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// node is what the filesystem says of a file or folder. Times are in nanoseconds
// since the epoch, and born is 0 where the filesystem does not say.
type node struct {
	device, inode           uint64
	size                    int64
	born, modified, changed int64
	hardLinks               uint32
	kind                    uint16
}

func statAt(folder int, name string, flags int) (node, error) {
	var x unix.Statx_t
	err := unix.Statx(folder, name, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // an old kernel, or a seccomp filter
		var s unix.Stat_t
		err = unix.Fstatat(folder, name, &s, flags&^unix.AT_STATX_DONT_SYNC)
		return node{s.Dev, s.Ino, s.Size, 0, s.Mtim.Nano(), s.Ctim.Nano(), uint32(s.Nlink), uint16(s.Mode & unix.S_IFMT)}, err
	}
	nanos := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	n := node{unix.Mkdev(x.Dev_major, x.Dev_minor), x.Ino, int64(x.Size), 0, nanos(x.Mtime), nanos(x.Ctime), x.Nlink, x.Mode & unix.S_IFMT}
	if x.Mask&unix.STATX_BTIME != 0 {
		n.born = nanos(x.Btime)
	}
	return n, err
}

// id tells files apart whatever their names, even when an inode is used again.
func (n node) id() uint64 { return mix(n.device, n.inode, uint64(n.born)) }

// version identifies a file's content whatever its name, so that an old checkpoint
// which is rotated to another matching name stays old.
func (n node) version() uint64 { return mix(n.device, n.inode, uint64(n.size), uint64(n.modified)) }

func mix(values ...uint64) (sum uint64) {
	for _, value := range values {
		sum = (sum + value + 1) * 0x9e3779b97f4a7c15
		sum ^= sum >> 29
	}
	return sum
}

// entry is a file or folder that a walk came to.
type entry struct {
	node
	parent *entry
	// part is the part of the pattern that matched name. It is empty in a folder that the pattern names.
	name, part string
	// symlinks counts those on the way here.
	symlinks int
	// local says that this kernel's clock dates it.
	local bool
}

func (e *entry) path() string {
	if e.parent == nil {
		return "/"
	}
	return strings.TrimSuffix(e.parent.path(), "/") + "/" + e.name
}

func (e *entry) isFolder() bool { return e.kind == unix.S_IFDIR }

func (e *entry) isSpelled() bool {
	return e.part == e.name || !strings.ContainsAny(e.part, "*?[") && e.part != ""
}

func (e *entry) inNamedFolder() bool { return e.part == "" }

// isLinked reports whether it may have another name.
func (e *entry) isLinked() bool { return e.symlinks > 0 || e.hardLinks > 1 }

// isIncidental reports whether the pattern takes this file along with whatever else is there:
// it lies in a named folder, or a wildcard stands for the end of its name, and for more than a number.
func (e *entry) isIncidental() bool {
	start, open := strings.CutSuffix(e.part, "*")
	rest, _ := strings.CutPrefix(e.name, start)
	return e.inNamedFolder() || open && !isNumber(rest)
}

// unspelled lists the way to e from the first name that the pattern does not spell out.
func (e *entry) unspelled() []*entry {
	if e.parent == nil {
		return nil
	}
	if way := e.parent.unspelled(); way != nil || !e.isSpelled() {
		return append(way, e)
	}
	return nil
}

// tail is the end of its path in which the pattern's matches can differ.
func (e *entry) tail() (tail string) {
	for _, step := range e.unspelled() {
		tail = filepath.Join(tail, step.name)
	}
	return tail
}

// isTruerNameThan prefers the name with the fewest symlinks, so a link does not vouch
// for a draft. One does vouch for a file in a hidden folder, such as a store of contents.
func (e *entry) isTruerNameThan(other *entry) bool {
	mine, others := e.draftiness(), other.draftiness()
	if e.symlinks == other.symlinks || max(mine, others) == hidden && mine != others {
		return mine < others
	}
	return e.symlinks < other.symlinks
}

// oneNameEach drops the further names of a file.
func oneNameEach(files []*entry) (distinct []*entry) {
	at := make(map[uint64]int, len(files))
	for _, f := range files {
		if i, known := at[f.id()]; !known {
			at[f.id()], distinct = len(distinct), append(distinct, f)
		} else if f.isTruerNameThan(distinct[i]) {
			distinct[i] = f
		}
	}
	return distinct
}
