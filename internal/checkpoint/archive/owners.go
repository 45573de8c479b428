package archive

import (
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/acl"
)

// register is the list of users, or that of groups.
type register struct {
	noun   string
	name   func(id uint32) string // "" if it has none
	number func(name string) (uint32, bool)
}

type accounts struct{ users, groups register }

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}

var systemAccounts = accounts{
	users: register{
		noun: "user",
		name: func(id uint32) string {
			if found, err := user.LookupId(strconv.FormatUint(uint64(id), 10)); err == nil {
				return found.Username
			}
			return ""
		},
		number: func(name string) (uint32, bool) {
			if found, err := user.Lookup(name); err == nil {
				return parseID(found.Uid)
			}
			return 0, false
		},
	},
	groups: register{
		noun: "group",
		name: func(id uint32) string {
			if found, err := user.LookupGroupId(strconv.FormatUint(uint64(id), 10)); err == nil {
				return found.Name
			}
			return ""
		},
		number: func(name string) (uint32, bool) {
			if found, err := user.LookupGroup(name); err == nil {
				return parseID(found.Gid)
			}
			return 0, false
		},
	},
}

// namesIn names the users and groups that own the entries or are in their ACLs, as far as this VM can.
func (a accounts) namesIn(entries []index.Entry) (users, groups map[uint32]string) {
	users, groups = map[uint32]string{}, map[uint32]string{}
	note := func(names map[uint32]string, from register, id uint32) {
		if _, isNoted := names[id]; !isNoted {
			names[id] = from.name(id)
		}
	}
	for i := range entries {
		note(users, a.users, entries[i].UID)
		note(groups, a.groups, entries[i].GID)
		list, _ := acl.Parse(entries[i].ACL) // it was written by that package
		for _, e := range list {
			switch e.Tag {
			case acl.User:
				note(users, a.users, e.ID)
			case acl.Group:
				note(groups, a.groups, e.ID)
			}
		}
	}
	isNameless := func(_ uint32, name string) bool { return name == "" }
	maps.DeleteFunc(users, isNameless)
	maps.DeleteFunc(groups, isNameless)
	return users, groups
}

// renumbering turns a checkpoint's numbers into this VM's. One that it maps to
// no number would give the files to a stranger.
type renumbering struct {
	numbers map[uint32]uint32
	barred  map[uint32]bool
}

// renumber goes by name. A name that this VM lacks keeps its number, unless that is another's here.
// If this VM has given Path to that very number, as for a container, the number is what counts.
func (r *restore) renumber(in register, names map[uint32]string, ofPath func(*index.Entry) uint32) renumbering {
	n := renumbering{map[uint32]uint32{}, map[uint32]bool{}}
	for _, id := range slices.Sorted(maps.Keys(names)) {
		if id == 0 || r.local != nil && r.local.Entries[0].Kind == index.Folder && ofPath(&r.local.Entries[0]) == id {
			continue
		}
		if number, found := in.number(names[id]); found {
			n.numbers[id] = number
		} else if other := in.name(id); other != "" {
			if n.barred[id] = true; isRoot() && len(r.result.Warnings) < maxOwnerWarnings {
				r.warn("this VM has no %s %.64q, and its number %d is that of %q, so its files went to root: create the %[1]s, and restore with --force",
					in.noun, names[id], id, other)
			}
		}
	}
	return n
}

const maxOwnerWarnings = 8

// of returns root for a number that is barred.
func (n renumbering) of(id uint32) (_ uint32, ok bool) {
	if number, found := n.numbers[id]; found {
		return number, true
	} else if n.barred[id] {
		return 0, false
	}
	return id, true
}

func (r *restore) renumberOwners() {
	users := r.renumber(r.accounts.users, r.index.Users, func(e *index.Entry) uint32 { return e.UID })
	groups := r.renumber(r.accounts.groups, r.index.Groups, func(e *index.Entry) uint32 { return e.GID })
	own, _ := os.Getgroups()
	own = append(own, os.Getegid())
	for i := range r.index.Entries {
		e := &r.index.Entries[i]
		e.UID, _ = users.of(e.UID)
		e.GID, _ = groups.of(e.GID)
		if !isRoot() && !slices.Contains(own, int(e.GID)) {
			closeToGroup(e)
		}
		if e.ACL == "" {
			continue
		}
		list, _ := acl.Parse(e.ACL) // the index's reader has checked it
		e.ACL = list.Renumbered(func(named acl.Entry) (uint32, bool) {
			if named.Tag == acl.User {
				return users.of(named.ID)
			}
			return groups.of(named.ID)
		}).String()
	}
}

// closeToGroup is for an entry that will have another group, which gets no more than everyone else.
func closeToGroup(e *index.Entry) {
	list, _ := acl.Parse(e.ACL) // the index's reader has checked it
	mode := list.Narrow(e.Mode)
	e.Mode, e.ACL = mode&^(0o070&^(mode<<3)), ""
}
