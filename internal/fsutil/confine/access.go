package confine

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os/user"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Access is what the agent is about to do with a path. Values combine with |.
type Access uint32

// The kinds of Access.
const (
	// Look is learning that it exists, and its size and times.
	Look  Access = 0
	Read  Access = unix.R_OK
	Write Access = unix.W_OK
	// Enter is reaching what lies in a folder.
	Enter Access = unix.X_OK
	// Own is changing its owner, mode or times. No mode grants it.
	Own Access = 8
)

// nobody stands for any user at all.
const nobody = 65534

// Refusal says that a user could have steered a path to something beyond their reach.
type Refusal struct {
	User uint32
	// Real is where the path leads.
	Real string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("user %s could have pointed it at %s, which that user cannot reach", accountOf(r.User).name, r.Real)
}

// Is makes a Refusal an fs.ErrPermission.
func (r *Refusal) Is(target error) bool { return target == fs.ErrPermission }

// Allows returns a *Refusal unless all who could have steered the path have this access.
func (p *Path) Allows(need Access) error {
	for _, who := range p.users {
		if !p.own.grants(who, need) || slices.ContainsFunc(p.above, func(folder permissions) bool { return !folder.grants(who, Enter) }) {
			return &Refusal{who.uid, p.Real}
		}
	}
	return nil
}

// AllowsRemoving returns a *Refusal unless all who could have steered this folder
// could remove or rename an entry of it that owner owns.
func (p *Path) AllowsRemoving(owner uint32) error {
	for _, who := range p.users {
		if p.own.mode&unix.S_ISVTX != 0 && who.uid != owner && who.uid != p.own.owner {
			return &Refusal{who.uid, p.Real}
		}
	}
	return p.Allows(Write | Enter)
}

type account struct {
	name   string
	uid    uint32
	groups []uint32
}

// accountOf gives a user who is not in /etc/passwd no group.
func accountOf(uid uint32) account {
	who := account{name: strconv.FormatUint(uint64(uid), 10), uid: uid}
	if known, err := user.LookupId(who.name); err == nil {
		groups, _ := known.GroupIds()
		for _, group := range append(groups, known.Gid) {
			if gid, err := strconv.ParseUint(group, 10, 32); err == nil {
				who.groups = append(who.groups, uint32(gid))
			}
		}
		who.name = known.Username
	}
	return who
}

// permissions says who may do what with one file.
type permissions struct {
	owner, group, mode uint32
	acl                []aclEntry
}

// aclEntry is as the kernel has it in linux/posix_acl_xattr.h.
type aclEntry struct {
	Tag, Access uint16
	ID          uint32
}

const aclUser, aclOwningGroup, aclGroup = 0x02, 0x04, 0x08

func permissionsOf(path string, stat unix.Stat_t) permissions {
	const headerSize, entrySize = 4, 8
	p := permissions{owner: stat.Uid, group: stat.Gid, mode: stat.Mode}
	if size, _ := unix.Getxattr(path, "system.posix_acl_access", nil); size > headerSize {
		raw := make([]byte, size)
		p.acl = make([]aclEntry, (size-headerSize)/entrySize)
		if _, err := unix.Getxattr(path, "system.posix_acl_access", raw); err == nil {
			_, _ = binary.Decode(raw[headerSize:], binary.LittleEndian, p.acl)
		}
	}
	return p
}

// grants follows acl(5). With an ACL, the mode's group bits are its mask.
func (p permissions) grants(who account, need Access) bool {
	if who.uid == p.owner {
		return true // an owner can change the mode
	}
	groupBits := Access(p.mode >> 3 & 7)
	entries := p.acl
	if entries == nil {
		entries = []aclEntry{{Tag: aclOwningGroup, Access: uint16(groupBits)}}
	}
	inGroup := false
	for _, entry := range entries { // the kernel lists users before groups
		granted := Access(entry.Access)&groupBits&need == need
		switch {
		case entry.Tag == aclUser && entry.ID == who.uid:
			return granted
		case entry.Tag == aclOwningGroup && slices.Contains(who.groups, p.group), entry.Tag == aclGroup && slices.Contains(who.groups, entry.ID):
			if inGroup = true; granted {
				return true
			}
		}
	}
	return !inGroup && Access(p.mode&7)&need == need
}

// writer names someone who can add entries to a folder, if anyone but root can.
func (p permissions) writer() uint32 {
	if p.mode&0o002 != 0 || p.mode&0o020 != 0 && (p.group != 0 || p.acl != nil) {
		return nobody
	}
	return p.owner
}
