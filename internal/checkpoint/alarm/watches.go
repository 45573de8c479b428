package alarm

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/fsutil/confine"
)

const (
	// Of the names that one wildcard matches, only the newest are watched: old saves stay as they are.
	newestMatches = 64
	// maxWatches leaves most of the user's allowance, which can be 8192, to other programs.
	maxWatches = 1024

	ofItself = unix.IN_MOVE_SELF | unix.IN_DELETE_SELF
	// ofFolder leaves out writes: a file is not whole before its close.
	ofFolder = ofItself | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_CLOSE_WRITE
	// ofFile is for a match that is a link, or that is only given a new time.
	ofFile = ofItself | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE
)

// wanted has the patterns of the names that matter in a watched folder.
type wanted []string

// includes takes "" for the watched thing itself.
func (w wanted) includes(name string) bool {
	return name == "" || evidence.MarksUnfinished(name) || slices.ContainsFunc(w, func(part string) bool { return matches(part, name) })
}

func matches(part, name string) bool {
	is, _ := filepath.Match(part, name)
	return is || part == name
}

func (a *Alarm) watchAll() {
	a.watches, a.deaf = map[int]wanted{}, false
	root, err := confine.Resolve("/", confine.Look)
	if err != nil {
		a.deaf = true
		return
	}
	defer root.Close()
	a.watch(root, a.parts, false)
}

// watch takes the pattern's remaining parts from here. In the folder of one save, any file's
// close may be what makes it whole.
func (a *Alarm) watch(here *confine.Path, parts []string, inSave bool) {
	if !here.IsDir() {
		if len(parts) == 0 && here.IsRegular() {
			a.add(here, ofFile, "")
		}
		return
	}
	part, inMatch := "*", len(parts) == 0
	if !inMatch {
		part, parts = parts[0], parts[1:]
	}
	isWild := strings.ContainsAny(part, `*?[\`)
	switch {
	case inSave || inMatch:
		a.add(here, ofFolder, "*")
	case !isWild && len(parts) > 0 && isFolder(here, part):
		// That one reports its own move, so a busy /tmp or /home on the way costs nothing.
		a.add(here, ofItself, "")
	default:
		a.add(here, ofFolder, part)
	}
	names := []string{part}
	if isWild {
		names = newest(here, part)
	}
	for _, name := range names {
		if inMatch && !isFolder(here, name) {
			continue // nor a symlink, which could lead in a circle
		}
		if next, err := here.Resolve(name, confine.Look); err == nil {
			a.watch(next, parts, inSave || isWild && len(parts) <= 1)
			_ = next.Close()
		} else if !isWild {
			a.add(here, ofFolder, part)
			a.deaf = a.deaf || confine.LookUp(here.Real+"/"+name) == nil // a symlink to what is not there yet
		}
		if len(a.watches) >= maxWatches {
			a.deaf = true
			return
		}
	}
}

func (a *Alarm) add(at *confine.Path, mask uint32, part string) {
	descriptor, err := unix.InotifyAddWatch(a.inotify, at.Pinned(), mask)
	if err != nil {
		a.deaf = true
		return
	}
	want, again := a.watches[descriptor]
	if again && at.IsDir() { // by a symlink, and the new mask has replaced the old
		_, _ = unix.InotifyAddWatch(a.inotify, at.Pinned(), ofFolder)
	}
	a.watches[descriptor] = append(want, part)
	a.deaf = a.deaf || mask == ofFolder && isShared(at)
}

func isFolder(parent *confine.Path, name string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(parent.Fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// newest lists the names in folder that part matches, and that changed last.
func newest(folder *confine.Path, part string) (names []string) {
	if folder.Allows(confine.Read|confine.Enter) != nil {
		return nil
	}
	listing, err := folder.Open(os.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	defer listing.Close()
	names, _ = listing.Readdirnames(-1)
	if names = slices.DeleteFunc(names, func(name string) bool { return !matches(part, name) }); len(names) <= newestMatches {
		return names
	}
	changed := make(map[string]int64, len(names))
	for _, name := range names {
		var stat unix.Stat_t
		_ = unix.Fstatat(folder.Fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		changed[name] = stat.Ctim.Nano()
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(changed[b], changed[a]) })
	return names[:newestMatches]
}

// isShared reports whether a filesystem may change without this kernel's doing. Whatever is not known to be local may.
func isShared(at *confine.Path) bool {
	const zfs = 0x2fc12fc1
	var stat unix.Statfs_t
	if unix.Fstatfs(at.Fd(), &stat) != nil {
		return true
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfs:
		return false
	}
	return true
}
