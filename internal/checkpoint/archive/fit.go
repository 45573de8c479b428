package archive

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/ignore"
)

// fit turns the checkpoint's index into what Path is to become on this VM.
func (r *restore) fit(ctx context.Context) (err error) {
	ix := r.index
	isPart := len(r.Only) > 0
	if r.IntoFolder && ix.Entries[0].Kind == index.File {
		putInFolder(ix)
		isPart = true
	}
	ix.Narrow(func(e *index.Entry) bool {
		return ix.Entries[0].Kind == index.File || !tree.IsForeign(e.Path) && !r.Exclude.Match(e.Path, e.Kind == index.Folder)
	})
	if len(r.Only) > 0 {
		if err := r.narrowToOnly(); err != nil {
			return err
		}
	}
	if r.result.Files, r.result.Bytes = index.Measure(ix.Entries); r.result.Files == 0 && len(r.Only) > 0 {
		return fmt.Errorf("--only %w of checkpoint %s", ErrNoMatch, r.checkpoint.ID)
	}
	r.renumberOwners()
	if r.place == nil {
		if err := r.makeParents(ctx, &ix.Entries[0]); err != nil {
			return err
		}
	}
	if isPart {
		if err := r.leaveOthersAlone(ctx); err != nil {
			return err
		}
	}
	if r.local == nil {
		return nil
	}
	if err := r.findLeftovers(ctx); err != nil {
		return err
	}
	if ix.Version == 1 {
		r.keepLocalACLs()
	}
	r.anchor()
	splitLinks(ix.Entries, setOf(r.local.Mounts))
	splitLinks(r.local.Entries, setOf(r.local.Mounts))
	return r.claimMounts(ctx) // a second scan may have found more
}

// putInFolder gives a checkpoint of one file a folder for its top.
func putInFolder(ix *index.Index) {
	file := index.TopOf(ix.SourceName(), ix.Entries)
	if !format.IsRelative(file.Name) {
		file.Name = "checkpoint"
	}
	for i := range ix.Entries {
		e := &ix.Entries[i]
		if e.Path = file.Join(e.Path); e.IsHardLink() {
			e.Target = file.Join(e.Target)
		}
	}
	top := index.Entry{Path: index.RootPath, Kind: index.Folder, Mode: 0o700, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	ix.Entries = slices.Insert(ix.Entries, 0, top)
}

func (r *restore) narrowToOnly() error {
	for i, glob := range r.Only {
		matches := func(e index.Entry) bool { return r.Only[i:i+1].Selects(e.Path, e.Kind == index.Folder) }
		if !strings.HasPrefix(glob.String(), "!") && !slices.ContainsFunc(r.index.Entries, matches) {
			return fmt.Errorf("--only %q %w of checkpoint %s", glob, ErrNoMatch, r.checkpoint.ID)
		}
	}
	wanted := selectOnly(r.index.Entries, r.Only)
	r.index.Narrow(func(e *index.Entry) bool { return wanted[e.Path] })
	return nil
}

// selectOnly returns the paths that the globs select, with their folders. A database and its companions count as one.
func selectOnly(entries []index.Entry, only ignore.Patterns) map[string]bool {
	stored, wanted := index.ByPath(entries), map[string]bool{}
	for i := range entries {
		if e := &entries[i]; only.Selects(e.Path, e.Kind == index.Folder) {
			markWithFolders(wanted, cmp.Or(databaseIn(stored, e.Path), e).Path)
		}
	}
	for i := range entries {
		if database := databaseIn(stored, entries[i].Path); database != nil && wanted[database.Path] {
			wanted[entries[i].Path] = true
		}
	}
	return wanted
}

// markWithFolders adds a path to a set, and every folder above it.
func markWithFolders(set map[string]bool, name string) {
	for ; !set[name]; name = path.Dir(name) {
		set[name] = true
	}
}

// leaveOthersAlone looks at Path again, at nothing but the paths in the index and the companions that those have there.
func (r *restore) leaveOthersAlone(ctx context.Context) (err error) {
	stored := index.ByPath(r.index.Entries)
	r.exclude = func(path string, isFolder bool) bool {
		return stored[path] == nil && (isFolder || databaseIn(stored, asCompanion(path)) == nil)
	}
	r.index.Entries[0].Modified = time.Now()
	if r.local != nil {
		r.local.Close()
	}
	r.local, err = r.scanIfPresent(ctx)
	return err
}

// keepLocalACLs is for version 1, which says nothing of ACLs or a folder's setgid bit.
func (r *restore) keepLocalACLs() {
	for i := range r.index.Entries {
		stored := &r.index.Entries[i]
		if at, exists := r.local.Find(stored.Path); exists {
			if e := &r.local.Entries[at]; e.Kind == stored.Kind && e.Mode&^unix.S_ISGID == stored.Mode && sameOwner(e, stored) {
				stored.Mode, stored.ACL = e.Mode, e.ACL
			}
		}
	}
}

// anchor makes the index keep the folders that belong to this VM, with the access that it gave them:
// Path itself, mount points, and those that hold a mount or something excluded.
func (r *restore) anchor() {
	anchored := map[string]bool{}
	for _, name := range slices.Concat(r.local.HoldExcluded, r.local.Mounts, lostAndFound(r.local)) {
		if !r.leftovers.covers(name) {
			markWithFolders(anchored, name)
		}
	}
	if !r.isUnclaimed() {
		anchored[index.RootPath] = true
	}
	stored := index.ByPath(r.index.Entries)
	var added []index.Entry
	for i := range r.local.Entries {
		e := &r.local.Entries[i]
		if !anchored[e.Path] || e.Kind != index.Folder {
			continue
		}
		theirs, parent := stored[e.Path], stored[path.Dir(e.Path)]
		if theirs != nil && theirs.Kind == index.Folder {
			theirs.Mode, theirs.UID, theirs.GID, theirs.ACL = e.Mode, e.UID, e.GID, e.ACL
		} else if theirs == nil && parent != nil && parent.Kind == index.Folder {
			added, stored[e.Path] = append(added, *e), e
		}
	}
	r.index.Entries = append(r.index.Entries, added...)
}

// isUnclaimed reports whether Path is just as root's mkdir, mkfs or Docker leaves a folder,
// which would lock the checkpoint's owner or group out, and let everyone else in.
func (r *restore) isUnclaimed() bool {
	top := &r.local.Entries[0]
	isEmpty := len(r.local.Entries) == 1 && len(r.local.HoldExcluded)+len(r.local.Skipped) == 0
	return isEmpty && top.UID == 0 && top.GID == 0 && top.Mode == 0o755 && top.ACL == ""
}
