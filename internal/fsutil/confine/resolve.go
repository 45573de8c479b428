// Package confine holds the agent's one rule for paths: a path that a user could
// have steered reaches only what that user could reach.
//
// A user steers a path with a link. So the owner of each symlink on the way counts,
// and the owner of the folder that holds it, and so does whoever could have made a
// hard link at its end. A path with no such link leads where the config says, and
// the agent reaches it with its own rights, whoever owns the folders.
//
// The verdict is on descriptors, so nothing can be swapped between it and the use.
package confine

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxSymlinks is the kernel's own limit.
const maxSymlinks = 40

// Path is a file or folder that has passed the rule. Close it after use.
type Path struct {
	// Real is its name with no link in it.
	Real string
	Stat unix.Stat_t

	handle *os.File
	// name is as the caller gave it, for messages.
	name string
	// above holds the folders from / down to its own.
	above []permissions
	own   permissions
	users []account
}

// Resolve follows path, and makes sure that every user who could have steered it
// has the access that the caller needs. Its errors are *fs.PathError.
func Resolve(path string, need Access) (*Path, error) {
	absolute := path
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return nil, err
		}
		absolute = dir + "/" + path // Join would take "link/.." for "."
	}
	return (&Path{}).walk(path, absolute, need)
}

// Resolve is the package's Resolve for a path that starts at this folder. Whoever
// could have steered the folder has steered all that is below it.
func (p *Path) Resolve(name string, need Access) (*Path, error) {
	return p.walk(filepath.Join(p.name, name), name, need)
}

// Below is Resolve for a name below this folder that is known to have no symlink
// in it. If one has taken the place of a part, it fails with ELOOP.
func (p *Path) Below(name string, need Access) (*Path, error) {
	found, err := p.Resolve(name, need)
	if err == nil && found.Real != filepath.Join(p.Real, name) {
		_ = found.Close()
		return nil, &fs.PathError{Op: "open", Path: found.name, Err: unix.ELOOP}
	}
	return found, err
}

// Fd is an O_PATH descriptor, for the calls that end in "at". Close ends it.
func (p *Path) Fd() int { return int(p.handle.Fd()) }

// Close ends the use of Pinned.
func (p *Path) Close() error { return p.handle.Close() }

// Pinned is a name for this very file, whatever happens to its path, for calls
// that take no descriptor. It means nothing to another process.
func (p *Path) Pinned() string { return fmt.Sprintf("/proc/self/fd/%d", p.handle.Fd()) }

// Users lists who could have steered the path, leaving out root and the agent's own user.
func (p *Path) Users() (uids []uint32) {
	for _, who := range p.users {
		uids = append(uids, who.uid)
	}
	return uids
}

// IsDir reports whether it is a folder.
func (p *Path) IsDir() bool { return p.Stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsRegular reports whether it is a regular file.
func (p *Path) IsRegular() bool { return p.Stat.Mode&unix.S_IFMT == unix.S_IFREG }

func (p *Path) walk(name, steps string, need Access) (*Path, error) {
	at := &Path{Real: p.Real, Stat: p.Stat, name: name, above: slices.Clone(p.above), own: p.own, users: slices.Clone(p.users)}
	err := at.follow(p.handle, splitSteps(steps))
	if err == nil {
		if at.Stat.Nlink > 1 && !at.IsDir() && !hardLinksAreProtected() {
			at.addUser(at.folder().writer())
		}
		err = at.Allows(need)
	}
	if err != nil {
		_ = at.handle.Close()
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return at, nil
}

func splitSteps(path string) []string {
	steps := strings.Split(path, "/")
	if steps[0] == "" && path != "" {
		steps[0] = "/"
	}
	if strings.HasSuffix(path, "/") || path == "" {
		steps = append(steps, ".")
	}
	return slices.DeleteFunc(steps, func(step string) bool { return step == "" })
}

// follow takes the steps one at a time, from the folder that start has open.
func (p *Path) follow(start *os.File, steps []string) error {
	for links := 0; len(steps) > 0; {
		from := unix.AT_FDCWD
		if p.handle != nil {
			from = int(p.handle.Fd())
		} else if start != nil {
			from = int(start.Fd())
		}
		step := steps[0]
		steps = steps[1:]
		next, stat, err := openStep(from, step, unix.O_NOFOLLOW)
		if err != nil {
			return err
		}
		if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			target, err := readLink(next)
			_ = next.Close()
			if links++; err != nil {
				return err
			} else if links > maxSymlinks {
				return unix.ELOOP
			}
			p.addUser(stat.Uid)
			p.addUser(p.own.owner)
			if !p.isMagicLink(step, target) {
				steps = append(splitSteps(target), steps...)
				continue
			}
			for _, who := range p.users {
				if who.uid != stat.Uid { // the kernel lets only a process's own user through
					return &Refusal{who.uid, filepath.Join(p.Real, step)}
				}
			}
			if next, stat, err = openStep(from, step, 0); err != nil {
				return err
			}
		}
		p.arrive(step, next, stat)
	}
	return nil
}

// isMagicLink reports whether only the kernel can follow this link of the folder p: that
// of /dev/stdin to a pipe, or that to the root or folder of a process, which may have other mounts.
func (p *Path) isMagicLink(name, target string) bool {
	isPipe := !filepath.IsAbs(target) && strings.Contains(target, ":[")
	var mount unix.Statfs_t
	return (isPipe || name == "root" || name == "cwd") && p.handle != nil &&
		unix.Fstatfs(p.Fd(), &mount) == nil && mount.Type == unix.PROC_SUPER_MAGIC
}

func (p *Path) arrive(step string, handle *os.File, stat unix.Stat_t) {
	switch step {
	case "/":
		p.Real, p.above = "", nil
	case "..":
		p.above = p.above[:max(0, len(p.above)-1)]
	case ".":
	default:
		p.above = append(p.above, p.own)
	}
	_ = p.handle.Close()
	p.Real, p.Stat, p.handle = filepath.Join(p.Real, step), stat, handle
	p.own = permissionsOf(p.Pinned(), stat)
}

func openStep(from int, step string, flags int) (*os.File, unix.Stat_t, error) {
	var stat unix.Stat_t
	fd, err := unix.Openat(from, step, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	for err == unix.EINTR { //nolint:errorlint // a bare errno
		fd, err = unix.Openat(from, step, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	}
	if err != nil {
		return nil, stat, err
	}
	handle := os.NewFile(uintptr(fd), step)
	if err := unix.Fstat(fd, &stat); err != nil {
		_ = handle.Close()
		return nil, stat, err
	}
	return handle, stat, nil
}

func readLink(link *os.File) (string, error) {
	target := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(int(link.Fd()), "", target)
	return string(target[:max(length, 0)]), err
}

func (p *Path) addUser(uid uint32) {
	if uid != 0 && int(uid) != os.Geteuid() && !slices.Contains(p.Users(), uid) {
		p.users = append(p.users, accountOf(uid))
	}
}

// folder returns the permissions of the folder that holds the path.
func (p *Path) folder() permissions {
	if len(p.above) == 0 {
		return p.own
	}
	return p.above[len(p.above)-1]
}

// hardLinksAreProtected reports whether the kernel lets users link only to what
// they can read and write anyway.
func hardLinksAreProtected() bool {
	setting, _ := os.ReadFile(hardLinkSetting)
	return strings.TrimSpace(string(setting)) == "1"
}

var hardLinkSetting = "/proc/sys/fs/protected_hardlinks"
