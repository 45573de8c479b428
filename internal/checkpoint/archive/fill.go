package archive

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/ui/humanize"
)

// fill writes and verifies every entry that does not stay, and makes it durable.
func (r *restore) fill(ctx context.Context, stays map[string]bool) error {
	s, entries := r.stage, r.index.Entries
	if err := r.fitACLs(); err != nil {
		return err
	}
	earlier, earlierTop := s.download, s.top
	s.tries++
	s.top = path.Join(stagedTree, strconv.Itoa(s.tries))
	var files []*index.Entry
	r.result.Fetched = 0
	for i := range entries {
		if e := &entries[i]; e.Kind == index.Folder {
			if err := s.root.Mkdir(s.nameOf(e), 0o700); err != nil {
				return err
			}
		} else if e.Kind == index.File && !e.IsHardLink() && !stays[e.Path] {
			files, r.result.Fetched = append(files, e), r.result.Fetched+e.Size
		}
	}
	s.download = transfer.NewDownload(s.root, s.top, &r.index.Table, files, r.Progress)
	if s.download.Finish = setAttributes; earlier != nil {
		s.download.Salvage(ctx, earlier)
		if err := s.root.RemoveAll(earlierTop); err != nil {
			return err
		}
	}
	if err := s.download.Run(ctx, r.repo.Store); err != nil {
		return err
	}
	if err := s.finish(entries, stays); err != nil {
		return err
	}
	return s.sync()
}

// finish makes the links, and gives the folders their attributes.
func (s *stage) finish(entries []index.Entry, stays map[string]bool) (err error) {
	// Symlinks come after all writing, so that nothing is written through one,
	// and a folder after its contents, which would change its time.
	for i := range slices.Backward(entries) {
		switch e := &entries[i]; {
		case err != nil:
			return err
		case stays[e.Path]:
		case e.IsHardLink():
			err = s.root.Link(path.Join(s.top, e.Target), s.nameOf(e))
		case e.Kind == index.Symlink:
			err = s.makeSymlink(e)
		case e.Kind == index.Folder:
			err = setAttributesOf(s.root, s.nameOf(e), writable(e)) // the swap sets the rest
		}
	}
	return err
}

// fitACLs narrows the modes if this filesystem cannot hold the checkpoint's ACLs.
func (r *restore) fitACLs() error {
	having := index.Select(r.index.Entries, func(e *index.Entry) bool { return e.ACL != "" })
	if len(having) == 0 {
		return nil
	}
	folder, err := r.stage.root.Open(stagedTree)
	if err != nil {
		return err
	}
	defer folder.Close()
	probe := acl.List{{Tag: acl.Owner, Permissions: 7}, {Tag: acl.User, ID: uint32(os.Geteuid())}, {Tag: acl.OwningGroup}, {Tag: acl.Mask}, {Tag: acl.Other}}
	if err := probe.Set(int(folder.Fd()), true); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	for _, e := range having {
		list, _ := acl.Parse(e.ACL) // the index's reader has checked it
		e.Mode, e.ACL = list.Narrow(e.Mode), ""
	}
	r.warn("this filesystem has no ACLs, so %s with one got a narrower mode instead", humanize.Count(len(having), "file"))
	return nil
}
