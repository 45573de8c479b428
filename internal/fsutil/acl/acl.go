// Package acl reads and sets POSIX access control lists. Their text form is that of
// `getfacl --numeric`, joined by commas: "user::rw-,user:1001:r--,group::---,mask::r--,other::---".
package acl

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxEntries is what one extended attribute can hold. A folder has two.
const maxEntries = (maxAttribute - headerSize) / entrySize

// Tag says whom an entry is for. The values are the kernel's.
type Tag uint16

// The tags, in the order of a list.
const (
	Owner Tag = 1 << iota
	User
	OwningGroup
	Group
	Mask
	Other
)

var tagWords = map[Tag]string{Owner: "user", User: "user", OwningGroup: "group", Group: "group", Mask: "mask", Other: "other"}

var permissionWords = []string{"---", "--x", "-w-", "-wx", "r--", "r-x", "rw-", "rwx"}

// Entry grants permissions, which are the three bits of a mode.
type Entry struct {
	// Default entries are those that a folder hands to what is made in it.
	Default     bool
	Tag         Tag
	ID          uint32 // of a User or Group
	Permissions uint16
}

// IsNamed reports whether the entry has an ID.
func (e Entry) IsNamed() bool { return e.Tag == User || e.Tag == Group }

func (e Entry) String() string {
	var prefix, id string
	if e.Default {
		prefix = "default:"
	}
	if e.IsNamed() {
		id = strconv.FormatUint(uint64(e.ID), 10)
	}
	return prefix + tagWords[e.Tag] + ":" + id + ":" + permissionWords[e.Permissions&7]
}

// List is empty for a file whose mode says all.
type List []Entry

func (l List) String() string {
	words := make([]string, len(l))
	for i, e := range l {
		words[i] = e.String()
	}
	return strings.Join(words, ",")
}

// Parse reads what String wrote, and refuses a list that the kernel would for its shape.
func Parse(text string) (list List, err error) {
	if text == "" {
		return nil, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		e, ok := parseEntry(word)
		if !ok || len(list) == 2*maxEntries {
			return nil, fmt.Errorf("%.40q is no entry of an ACL, or one too many", word)
		}
		list = append(list, e)
	}
	access := list
	if i := slices.IndexFunc(list, func(e Entry) bool { return e.Default }); i >= 0 {
		access = list[:i]
	}
	if !access.isComplete() || !list[len(access):].isComplete() {
		return nil, fmt.Errorf("%.80q is not a complete ACL in the order of getfacl", text)
	}
	return list, nil
}

// isComplete reports whether l can be one extended attribute, or the lack of one.
func (l List) isComplete() bool {
	var seen Tag
	needed := Owner | OwningGroup | Other
	for i, e := range l {
		if i > 0 && (e.Default != l[0].Default || e.Tag < l[i-1].Tag || e.Tag == l[i-1].Tag && !e.IsNamed()) {
			return false
		}
		if seen |= e.Tag; e.IsNamed() {
			needed |= Mask
		}
	}
	return len(l) == 0 || seen&needed == needed && len(l) <= maxEntries
}

func parseEntry(word string) (e Entry, ok bool) {
	rest, isDefault := strings.CutPrefix(word, "default:")
	_, rest, _ = strings.Cut(rest, ":")
	id, permissions, _ := strings.Cut(rest, ":")
	number, _ := strconv.ParseUint(id, 10, 32)
	e = Entry{Default: isDefault, ID: uint32(number), Permissions: uint16(max(0, slices.Index(permissionWords, permissions)))}
	for e.Tag = Owner; e.Tag <= Other; e.Tag <<= 1 {
		if e.String() == word {
			return e, true
		}
	}
	return e, false
}

// Renumbered gives each named entry the ID that lookup returns for it, and drops it if there is none.
// Entries that come to share an ID grant only what all of them did.
func (l List) Renumbered(lookup func(Entry) (uint32, bool)) (renumbered List) {
	for _, e := range l {
		keep := true
		if e.IsNamed() {
			e.ID, keep = lookup(e)
			keep = keep && e.ID != noID // Read gives that for an ID from outside a user namespace
		}
		if keep {
			renumbered = append(renumbered, e)
		}
	}
	order := func(a, b Entry) int {
		if a.Default != b.Default {
			return map[bool]int{true: 1, false: -1}[a.Default]
		}
		return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID))
	}
	slices.SortStableFunc(renumbered, order)
	for i := len(renumbered) - 1; i > 0; i-- {
		if order(renumbered[i-1], renumbered[i]) == 0 {
			renumbered[i-1].Permissions &= renumbered[i].Permissions
		}
	}
	return slices.CompactFunc(renumbered, func(a, b Entry) bool { return order(a, b) == 0 })
}

// Narrow returns a mode that, without the list, lets nobody do what the list forbade.
// With a list, the group's bits of a mode are the mask, and may be far more than the group had.
func (l List) Narrow(mode uint32) uint32 {
	mask := mode >> 3 & 7
	group, other := mask, mode&7
	for _, e := range l {
		granted := uint32(e.Permissions) & mask
		if !e.Default && (e.Tag == OwningGroup || e.Tag == User) {
			group &= granted
		}
		if !e.Default && e.IsNamed() {
			other &= granted
		}
	}
	return mode&^0o77 | group<<3 | other
}
