package acl

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const (
	minimal   = "user::rw-,group::r--,other::---"
	shared    = "user::rw-,user:1001:r--,group::---,group:2000:rw-,mask::rw-,other::---"
	inherited = "default:user::rwx,default:group::r-x,default:group:2000:rwx,default:mask::rwx,default:other::---"
)

func init() {
	// The command line is parsed later, so -rapid.seed can still choose other lists.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustParse(t rapid.TB, text string) List {
	t.Helper()
	list, err := Parse(text)
	must(t, err)
	return list
}

// drawList makes a list with a mask. It names some of the users and groups 1 to 3.
func drawList(t *rapid.T, isDefault bool) (list List) {
	for tag := Owner; tag <= Other; tag <<= 1 {
		ids := []uint32{0}
		if tag == User || tag == Group {
			ids = slices.Sorted(slices.Values(rapid.SliceOfDistinct(rapid.Uint32Range(1, 3), rapid.ID).Draw(t, "ids")))
		}
		for _, id := range ids {
			list = append(list, Entry{isDefault, tag, id, rapid.Uint16Range(0, 7).Draw(t, "permissions")})
		}
	}
	return list
}

func TestTheTextIsThatOfGetfacl(t *testing.T) {
	want := List{{false, Owner, 0, 6}, {false, User, 1001, 4}, {false, OwningGroup, 0, 0}, {false, Group, 2000, 6}, {false, Mask, 0, 6}, {false, Other, 0, 0}}
	if got := mustParse(t, shared); !slices.Equal(got, want) || want.String() != shared {
		t.Errorf("got %#v, and %q", got, want)
	}
	rapid.Check(t, func(t *rapid.T) {
		list := append(drawList(t, false), drawList(t, true)...)
		if got := mustParse(t, list.String()); !slices.Equal(got, list) {
			t.Fatalf("%v became %v", list, got)
		}
	})
}

func withUsers(count int) string {
	return "user::rw-," + strings.Repeat("user:1:r--,", count) + "group::---,mask::r--,other::---"
}

var malformed = []string{
	",", minimal + ",", "u::rw-,g::r--,o::---", "user::wr-,group::r--,other::---", "user::rw-,group::r--,other:1:---",
	strings.Replace(shared, "1001", "alice", 1), strings.Replace(shared, "1001", "01", 1), strings.Replace(shared, "1001", "4294967296", 1),
	"user::rw-,group::r--", "user::rw-,user:1:r--,group::r--,other::---", "group::r--,user::rw-,other::---", "user::rw-," + minimal,
	inherited + "," + minimal, minimal + ",default:user::rwx", "default:user::rw-,group::r--,other::---",
}

func TestWhatTheKernelWouldRefuseIsNotParsed(t *testing.T) {
	mustParse(t, withUsers(maxEntries-4))
	for _, text := range append(malformed, withUsers(maxEntries-3), withUsers(3*maxEntries)) {
		if _, err := Parse(text); err == nil {
			t.Errorf("%.80q was parsed", text)
		}
	}
}

func TestRenumbering(t *testing.T) {
	const before = "user::rw-,user:1:rw-,user:2:r-x,user:3:---,group::---,group:1:r--,mask::rwx,other::---," + inherited
	for name, c := range map[string]struct {
		users map[uint32]uint32
		want  string
	}{
		"the order follows":              {map[uint32]uint32{1: 9, 2: 8, 3: 7}, "user:7:---,user:8:r-x,user:9:rw-,"},
		"a stranger gets nothing":        {map[uint32]uint32{2: 2}, "user:2:r-x,"},
		"two become one":                 {map[uint32]uint32{1: 5, 2: 5}, "user:5:r--,"},
		"one that was shut out stays so": {map[uint32]uint32{1: 5, 2: 5, 3: 5}, "user:5:---,"},
		"one from outside the namespace": {map[uint32]uint32{1: noID}, ""},
	} {
		got := mustParse(t, before).Renumbered(func(e Entry) (uint32, bool) {
			if e.Tag == Group {
				return e.ID, true
			}
			id, found := c.users[e.ID]
			return id, found
		})
		if want := "user::rw-," + c.want + before[strings.Index(before, "group::"):]; got.String() != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

// allows is the check of acl(5) for one who is not the owner. Bit 0 of groups is the owning group, and bit n group n.
func allows(list List, mode, user, groups, wanted uint32) bool {
	isGrantedBy := func(e Entry) bool { return uint32(e.Permissions)&(mode>>3)&wanted == wanted }
	inAGroup := false
	for _, e := range list {
		switch {
		case e.Default:
		case e.Tag == User && e.ID == user:
			return isGrantedBy(e)
		case (e.Tag == OwningGroup || e.Tag == Group) && groups>>e.ID&1 == 1:
			if inAGroup = true; isGrantedBy(e) {
				return true
			}
		}
	}
	return !inAGroup && mode&wanted == wanted
}

func expectNoWider(t rapid.TB, list List, mode uint32) {
	narrowed := list.Narrow(mode)
	if narrowed&^mode != 0 || narrowed>>6 != mode>>6 {
		t.Fatalf("%v: %o became %o", list, mode, narrowed)
	}
	for user := range uint32(5) {
		for groups := range uint32(16) {
			if granted := narrowed >> (3 * (groups & 1)) & 7; granted != 0 && !allows(list, mode, user, groups, granted) {
				t.Fatalf("%v: %o became %o, which lets user %d of groups %b do more", list, mode, narrowed, user, groups)
			}
		}
	}
}

func TestNarrowingNeverWidensAccess(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		list := append(drawList(t, false), drawList(t, true)...)
		for rest := range uint32(0o100) {
			expectNoWider(t, list, 0o2700|rest)
		}
	})
}

func TestNarrowingTakesNoMoreThanItMust(t *testing.T) {
	for text, want := range map[string]uint32{
		"": 0o664, inherited: 0o664,
		"user::rw-,user:1:rw-,group::r--,mask::rw-,other::r--":  0o644,
		"user::rw-,user:1:---,group::rw-,mask::rw-,other::r--":  0o600,
		"user::rw-,group::rw-,group:1:---,mask::rw-,other::r--": 0o660,
	} {
		if got := mustParse(t, text).Narrow(0o664); got != want {
			t.Errorf("%q: got %o, want %o", text, got, want)
		}
	}
}
