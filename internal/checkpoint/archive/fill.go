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
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/ui/humanize"
)

// share is the part of a checkpoint that belongs on one filesystem.
type share struct {
	*stage
	mount   string
	entries []*index.Entry
	// files are those to fetch, and size is theirs without holes.
	files []*index.Entry
	size  int64
}

// fill writes and verifies every entry that does not stay, and makes it durable.
func (r *restore) fill(ctx context.Context, stays map[string]bool) (err error) {
	if r.stage == nil {
		if r.stage, err = r.place.stage(); err != nil {
			return err
		}
	}
	if err := r.stage.stageMounts(r.index.Entries, stays); err != nil {
		return err
	}
	shares := r.divide(stays)
	var before, total int64
	for _, s := range shares {
		total += s.size
	}
	for i, s := range shares {
		var progress func(done, total int64)
		if start := before; r.Progress != nil {
			progress = func(done, _ int64) { r.Progress(start+min(done, s.size), total) }
		}
		if err := r.fillShare(ctx, s, shares[:i], progress); err != nil {
			return err
		}
		if err := s.finish(s.entries, stays); err != nil {
			return err
		}
		before += s.size
	}
	synced := make(chan error, 1)
	go func() { synced <- r.stage.sync() }()
	r.scanned = r.scanStage(ctx)
	return <-synced
}

// scanStage spares the scan after the swap, if that is one rename of a folder: it changes no file's stamp.
func (r *restore) scanStage(ctx context.Context) *tree.Tree {
	if r.local != nil || r.index.Entries[0].Kind != index.Folder {
		return nil
	}
	parent, err := r.stage.folder.Below(path.Dir(r.stage.top.Name), confine.Enter)
	if err != nil {
		return nil
	}
	defer parent.Close()
	t, err := tree.ScanButACLs(ctx, parent, path.Base(r.stage.top.Name), r.exclude)
	if err == nil {
		t.Close()
	}
	return t
}

// divide gives each stage its entries.
func (r *restore) divide(stays map[string]bool) (shares []*share) {
	byMount := map[string]*share{}
	r.result.Fetched = 0
	for i := range r.index.Entries {
		e := &r.index.Entries[i]
		mount := mountOf(r.place.mounts, e.Path)
		if r.stage.in(mount) == nil {
			continue
		} else if byMount[mount] == nil {
			byMount[mount] = &share{stage: r.stage.in(mount), mount: mount}
			shares = append(shares, byMount[mount])
		}
		s := byMount[mount]
		if s.entries = append(s.entries, e); e.Kind != index.File || e.IsHardLink() || stays[e.Path] {
			continue
		}
		s.files, r.result.Fetched = append(s.files, e), r.result.Fetched+e.Size
		for _, ref := range e.Blocks {
			if ref >= 0 {
				s.size += r.index.SizeOf(ref)
			}
		}
	}
	return shares
}

// fillShare fetches the blocks that neither an earlier try nor a share that is filled has.
func (r *restore) fillShare(ctx context.Context, s *share, filled []*share, progress func(done, total int64)) error {
	if err := r.fitACLs(s); err != nil {
		return err
	}
	earlier, earlierTop := s.download, s.top
	s.tries++
	s.top = index.TopOf(path.Join(stagedTree, strconv.Itoa(s.tries)), r.index.Entries)
	if s.mount != index.RootPath {
		if err := s.root.MkdirAll(s.top.Join(path.Dir(s.mount)), 0o700); err != nil {
			return err
		}
	}
	for _, e := range s.entries {
		if e.Kind == index.Folder {
			if err := s.root.Mkdir(s.nameOf(e), 0o700); err != nil {
				return err
			}
		}
	}
	s.download = transfer.NewDownload(s.root, s.top, &r.index.Table, s.files, progress)
	if s.download.Finish = setAttributes; earlier != nil {
		s.download.Salvage(ctx, earlier)
		if err := s.root.RemoveAll(earlierTop.Name); err != nil {
			return err
		}
	}
	for _, other := range filled {
		s.download.Salvage(ctx, other.download)
	}
	return s.download.Run(ctx, r.repo.Store)
}

// finish makes the links, and gives the folders their attributes.
func (s *stage) finish(entries []*index.Entry, stays map[string]bool) (err error) {
	// Symlinks come after all writing, so that nothing is written through one,
	// and a folder after its contents, which would change its time.
	for _, e := range slices.Backward(entries) {
		switch {
		case err != nil:
			return err
		case stays[e.Path]:
		case e.IsHardLink():
			err = s.root.Link(s.top.Join(e.Target), s.nameOf(e))
		case e.Kind == index.Symlink:
			err = s.makeSymlink(e)
		case e.Kind == index.Folder:
			err = setAttributesOf(s.root, s.nameOf(e), writable(e)) // the swap sets the rest
		}
	}
	return err
}

// fitACLs narrows the modes if this filesystem cannot hold the checkpoint's ACLs.
func (r *restore) fitACLs(s *share) error {
	having := slices.DeleteFunc(slices.Clone(s.entries), func(e *index.Entry) bool { return e.ACL == "" })
	if len(having) == 0 {
		return nil
	}
	folder, err := s.root.Open(stagedTree)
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
	r.warn("the filesystem of %s has no ACLs, so %s with one got a narrower mode instead", path.Join(r.Path, s.mount), humanize.Count(len(having), "file"))
	return nil
}
