package archive

import (
	"encoding/binary"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

// mountOf returns the innermost of the mounts that name is or lies in, or else the top.
func mountOf[T any](mounts map[string]T, name string) string {
	for ; len(mounts) > 0 && name != index.RootPath; name = path.Dir(name) {
		if _, isMount := mounts[name]; isMount {
			return name
		}
	}
	return index.RootPath
}

func setOf(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set
}

// folderSet has a hash of each path, eight bytes each.
type folderSet []byte

func (s folderSet) with(name string) folderSet {
	return binary.BigEndian.AppendUint64(s, xxhash.Sum64String(name))
}

func (s folderSet) has(name string) bool {
	for wanted := xxhash.Sum64String(name); len(s) >= 8; s = s[8:] {
		if binary.BigEndian.Uint64(s) == wanted {
			return true
		}
	}
	return false
}

// noteMounts remembers on which disks the work in local lies.
func (a *Archive) noteMounts(s *state, local *tree.Tree) {
	s.Mounts, s.Filled = map[string]string{}, nil
	mounts, filled := setOf(local.Mounts), map[string]bool{index.RootPath: true}
	for i := range local.Entries {
		if local.Entries[i].Kind == index.Folder {
			continue
		}
		for dir := path.Dir(local.Entries[i].Path); !filled[dir]; dir = path.Dir(dir) {
			if filled[dir], s.Filled = true, s.Filled.with(dir); mounts[dir] {
				break
			}
		}
	}
	for _, inner := range local.Mounts {
		if !filled[inner] {
			continue
		}
		// A mount that holds nothing but another is missed as much.
		for mount := inner; mount != index.RootPath; mount = mountOf(mounts, path.Dir(mount)) {
			s.Mounts[mount] = a.diskAt(local, mount)
		}
	}
}

// diskAt names what is mounted. The inode tells apart two folders that are bound from one filesystem.
func (a *Archive) diskAt(local *tree.Tree, mount string) string {
	at, _ := local.Find(mount)
	return fmt.Sprintf("%s, inode %d", a.filesystem(filepath.Join(a.Path, mount)), local.Entries[at].Inode)
}

// newMounts returns the mounted folders that are not known to be what was there at the last checkpoint.
func (a *Archive) newMounts(s *state, local *tree.Tree) map[string]bool {
	found := map[string]bool{}
	for _, mount := range local.Mounts {
		if local.Folder(mount) != nil && a.diskAt(local, mount) != s.Mounts[mount] {
			found[mount] = true
		}
	}
	// A file that is as it was proves a disk the same, unless its stamp is from an upload that was set aside.
	if len(found) > 0 && s.Checkpoint == s.Base {
		mounts, known := setOf(local.Mounts), s.Stamps.Set()
		for i := range local.Entries {
			if e := &local.Entries[i]; known[e.Stamp] {
				delete(found, mountOf(mounts, e.Path))
			}
		}
	}
	return found
}

// lostMount returns a folder where a disk held work and none is mounted now, or "".
// If the folder has gone too, somebody meant that, unless it went with the disk above it.
func (a *Archive) lostMount(s *state, local *tree.Tree) string {
	if local == nil {
		return ""
	}
	for _, mount := range slices.Sorted(maps.Keys(s.Mounts)) {
		if slices.Contains(local.Mounts, mount) || a.Exclude.Covers(mount, true) {
			continue
		}
		if _, exists := local.Find(mount); exists || mountOf(a.newMounts(s, local), mount) != index.RootPath {
			return filepath.Join(a.Path, mount)
		}
	}
	return ""
}

// replacedMounts lists the folders that held work and now show another disk: theirs was
// wiped, or one was mounted over them. What they lack was not deleted by the job.
func (a *Archive) replacedMounts(s *state, local *tree.Tree) []string {
	if local == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.newMounts(s, local))), func(mount string) bool { return !s.Filled.has(mount) })
}

func (a *Archive) describeReplaced(mount string) string {
	return fmt.Sprintf("the disk at %s is not the one that held the work there", filepath.Join(a.Path, mount))
}

// checkRefill refuses to fill replaced disks if the job has gone on since the checkpoint,
// whose files would then not fit the rest.
func (r *restore) checkRefill(replaced []string, newer string, missing []*index.Entry) error {
	mounts := setOf(r.local.Mounts)
	deleted := slices.DeleteFunc(missing, func(e *index.Entry) bool { return slices.Contains(replaced, mountOf(mounts, e.Path)) })
	var work string
	switch {
	case newer != "":
		work = fmt.Sprintf("%q in %s is newer than", newer, r.Path)
	case len(deleted) > 0 && !r.lostSave(deleted):
		work = fmt.Sprintf("%q in %s was deleted after", deleted[0].Path, r.Path)
	default:
		return nil
	}
	return fmt.Errorf("%s, but there is %w: %s checkpoint %s", r.describeReplaced(replaced[0]), ErrNewerLocal, work, r.checkpoint.ID)
}

// lostAndFound names the folders that mkfs may have left in the mounts.
func lostAndFound(local *tree.Tree) (names []string) {
	for _, mount := range local.Mounts {
		if _, exists := local.Find(mount + "/lost+found"); exists {
			names = append(names, mount+"/lost+found")
		}
	}
	return names
}

// splitLinks makes a copy of a file in each mount that has a name for it, since no link can leave one.
func splitLinks(entries []index.Entry, mounts map[string]bool) {
	type fileInMount struct{ file, mount string }
	copies := map[fileInMount]string{}
	for _, e := range index.Select(entries, (*index.Entry).IsHardLink) {
		if key := (fileInMount{e.Target, mountOf(mounts, e.Path)}); key.mount != mountOf(mounts, e.Target) {
			if e.Target = copies[key]; e.Target == "" {
				copies[key] = e.Path
			}
		}
	}
}

func holdsFilesBelow(entries []index.Entry, folder string) bool {
	prefix := folder + "/"
	return slices.ContainsFunc(entries, func(e index.Entry) bool { return e.Kind != index.Folder && strings.HasPrefix(e.Path, prefix) })
}
