package confine

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Exposure says that someone who is not trusted could change what a path holds.
type Exposure struct {
	// Path is the file, folder or link through which they could.
	Path string
	// Cause follows the path in a sentence, and Remedy says what to do about it.
	Cause, Remedy string
}

func (e *Exposure) Error() string {
	return fmt.Sprintf("%s %s could run commands as root through it: %s", e.Path, e.Cause, e.Remedy)
}

// OwnedBy is the stricter rule for a file or folder whose content decides what
// root runs. It returns an *Exposure unless only root, the agent's user and owner
// can change it, or any folder or link on the way to it.
//
// It checks from / down, so nobody else can swap what has been checked.
func OwnedBy(path string, owner uint32) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	trusted := []uint32{0, uint32(os.Geteuid()), owner}
	at, links := "", 0
	for steps := splitSteps(path); len(steps) > 0; {
		next := filepath.Join(at, steps[0])
		if steps[0] == "/" {
			next = "/"
		}
		steps = steps[1:]
		var stat unix.Stat_t
		if err := unix.Lstat(next, &stat); err != nil {
			return &fs.PathError{Op: "open", Path: path, Err: err}
		}
		if err := checkOwners(next, stat, trusted, len(steps) > 0); err != nil {
			return err
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
			at = next
			continue
		}
		target, err := os.Readlink(next)
		if links++; err != nil {
			return err
		} else if links > maxSymlinks {
			return &fs.PathError{Op: "open", Path: path, Err: unix.ELOOP}
		}
		steps = append(splitSteps(target), steps...)
	}
	return nil
}

func checkOwners(path string, stat unix.Stat_t, trusted []uint32, onTheWay bool) error {
	kind := stat.Mode & unix.S_IFMT
	switch {
	case !slices.Contains(trusted, stat.Uid):
		remedy := "run chown -h root on it"
		if kind == unix.S_IFDIR && onTheWay { // it may be their home
			remedy = "move the config out of it or, if that user has no need of the folder, " + remedy
		}
		return &Exposure{path, "belongs to user " + accountOf(stat.Uid).name + ", who", remedy}
	case kind == unix.S_IFLNK, stat.Mode&0o022 == 0, path == os.DevNull:
		return nil
	case kind == unix.S_IFDIR && onTheWay && stat.Mode&unix.S_ISVTX != 0:
		return nil // others can add entries, and the next step refuses theirs
	case isReadOnlyMount(path):
		return nil // as a Kubernetes ConfigMap's is
	case stat.Mode&0o002 != 0:
		return &Exposure{path, "is world-writable, so anyone", "run chmod o-w on it"}
	}
	entries := permissionsOf(path, stat).acl
	if entries == nil {
		entries = []aclEntry{{Tag: aclOwningGroup, Access: uint16(Write)}}
	}
	for _, entry := range entries {
		if entry.Tag == aclOwningGroup {
			entry.Tag, entry.ID = aclGroup, stat.Gid
		}
		switch {
		case Access(entry.Access)&Write == 0:
		case entry.Tag == aclUser && !slices.Contains(trusted, entry.ID):
			return &Exposure{path, "has an ACL by which user " + accountOf(entry.ID).name, "run chmod g-w on it"}
		case entry.Tag == aclGroup && !isPrivateGroup(entry.ID, trusted):
			return &Exposure{path, fmt.Sprintf("is group-writable, so a member of group %d", entry.ID), "run chmod g-w on it"}
		}
	}
	return nil
}

func isReadOnlyMount(path string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(path, &mount) == nil && mount.Flags&unix.ST_RDONLY != 0
}

// isPrivateGroup reports whether a group is one of the users' own, with nobody
// else in it. With a umask of 002, all of a user's files are writable by theirs.
func isPrivateGroup(gid uint32, users []uint32) bool {
	group := strconv.FormatUint(uint64(gid), 10)
	var names []string
	var listed, primary bool
	for _, user := range readTable(passwdFile) {
		uid, _ := strconv.ParseUint(user[2], 10, 32)
		if slices.Contains(users, uint32(uid)) {
			names, primary = append(names, user[0]), primary || user[3] == group
		} else if user[3] == group && gid != 0 { // RHEL has system accounts in root's group
			return false
		}
	}
	for _, entry := range readTable(groupFile) {
		if entry[2] != group {
			continue
		}
		listed = true
		for name := range strings.SplitSeq(entry[0]+","+entry[3], ",") {
			if name != "" && !slices.Contains(names, name) {
				return false
			}
		}
	}
	// OS Login's users are in neither file, and have a group of their own number.
	return listed && primary || !listed && slices.Contains(users, gid)
}

var passwdFile, groupFile = "/etc/passwd", "/etc/group"

// readTable is for what os/user cannot tell: who is in a group.
func readTable(path string) (rows [][]string) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) >= 4 {
			rows = append(rows, row)
		}
	}
	return rows
}
