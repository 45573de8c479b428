package archive

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/fsutil/scratch"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

// exportSpan is how much of a file is fetched from the store in one request.
const exportSpan = 4 << 20

// Export names the files that are also written as plain objects, under their own names.
type Export struct {
	To    func(context.Context) (store.Location, error)
	Files ignore.Patterns
}

// exported is one file of an export.
type exported struct {
	*index.Entry
	// crc is known if wasWritten, which says that this VM once wrote this very version.
	crc        store.CRC
	wasWritten bool
	failure    error
}

// export writes the files that the destination lacks. The newest goes last, and only
// if all others are there: it is likely the status that tells a reader to fetch the rest.
func (u *upload) export(ctx context.Context, ix *index.Index) error {
	if len(u.Export.Files) == 0 {
		return nil
	}
	to, err := u.Export.To(ctx)
	if err != nil {
		return fmt.Errorf("nothing was exported: %w", err)
	}
	files := u.selectExports(to)
	u.copies = &scratch.Budget{Folder: u.opts.ScratchDir}
	u.update(func(r *UploadResult) { r.NothingToExport = len(files) == 0 })
	if len(files) == 0 {
		return nil
	}
	put := func(f *exported) {
		crc, err := u.exportFile(ctx, to, f.Entry, &ix.Table)
		if f.failure = err; err == nil {
			f.crc, f.wasWritten = crc, true
			u.update(func(r *UploadResult) { r.Exported++ })
		}
	}
	_ = async.ForEach(context.WithoutCancel(ctx), transfer.Requests, len(files)-1, func(_ context.Context, i int) error {
		if !u.isStillExported(ctx, to, &files[i]) {
			put(&files[i])
		}
		return nil
	})
	hasFailed := func(f exported) bool { return f.failure != nil }
	var heldBack string
	switch newest := &files[len(files)-1]; {
	case u.isStillExported(ctx, to, newest):
	case slices.ContainsFunc(files, hasFailed):
		heldBack = fmt.Sprintf("; the newest file, %.200q, is held back until all others are there", u.tree.NameOf(newest.Entry))
	default:
		put(newest)
	}
	u.noteExports(to, files)
	if failed := slices.DeleteFunc(files, func(f exported) bool { return !hasFailed(f) }); len(failed) > 0 {
		return fmt.Errorf("could not export %s to %s: %w%s", humanize.Count(len(failed), "file"), to, failed[0].failure, heldBack)
	}
	return nil
}

// selectExports puts the newest last.
func (u *upload) selectExports(to store.Location) (files []exported) {
	written := map[uint64]store.CRC{}
	if s := &u.state; s.ExportedTo == to.String() && len(s.Exported) == 8*len(s.ExportedCRCs) {
		for i, crc := range s.ExportedCRCs {
			written[binary.BigEndian.Uint64(s.Exported[8*i:])] = crc
		}
	}
	for i := range u.tree.Entries {
		if e := &u.tree.Entries[i]; e.Kind == index.File && u.Export.Files.Selects(u.tree.NameOf(e), false) {
			crc, wasWritten := written[e.Stamp]
			files = append(files, exported{Entry: e, crc: crc, wasWritten: wasWritten && !u.tree.HidesWrites(e) && e.Stamp != 0})
		}
	}
	slices.SortStableFunc(files, func(a, b exported) int { return a.Modified.Compare(b.Modified) })
	return files
}

func (u *upload) noteExports(to store.Location, files []exported) {
	s := &u.state
	s.Exported, s.ExportedCRCs, s.ExportedTo = nil, nil, to.String()
	for _, f := range files {
		if f.wasWritten {
			s.Exported, s.ExportedCRCs = s.Exported.With(f.Entry), append(s.ExportedCRCs, f.crc)
		}
	}
	u.holdState(s)
}

// isStillExported asks the store, since another VM or a person may have replaced or deleted the object.
func (u *upload) isStillExported(ctx context.Context, to store.Location, f *exported) bool {
	if !f.wasWritten {
		return false
	}
	client, err := u.connect(to)
	return err == nil && client.Verify(ctx, store.Object{Name: u.tree.NameOf(f.Entry), Size: f.Size, CRC: f.crc}) == nil
}

func (u *upload) exportFile(ctx context.Context, to store.Location, e *index.Entry, table *index.Table) (store.CRC, error) {
	want := store.Object{Name: u.tree.NameOf(e), Size: e.Size}
	if below, isInside := strings.CutPrefix(to.String()+"/"+want.Name, u.Location.String()+"/"); isInside && format.IsOwn(below) {
		return 0, fmt.Errorf("%q has the name of one of the agent's own objects: leave it out of `export.files`", want.Name)
	} else if !store.IsName(to.Prefix + want.Name) {
		return 0, fmt.Errorf("%.200q cannot be an object's name: rename it, or leave it out of `export.files`", want.Name)
	}
	client, err := u.connect(to)
	if err != nil {
		return 0, err
	}
	list, _ := acl.Parse(e.ACL) // it was written by that package
	put := func(f *os.File, check func() error) error {
		defer f.Close()
		want.CRC = 0
		err := tree.Read(ctx, f, tree.Range{Size: e.Size}, func(data []byte) error {
			want.CRC = want.CRC.Update(data)
			return nil
		})
		// So the checksum is that of the committed version, and the store takes no other.
		if err := errors.Join(err, check()); err != nil {
			return err
		}
		return client.Put(ctx, want, f, store.Access{UID: int(e.UID), GID: int(e.GID), Mode: fs.FileMode(list.Narrow(e.Mode)).Perm()})
	}
	if tree.IsTrusted(e) {
		f, err := u.tree.Open(e)
		if err == nil {
			if err = put(f, func() error { return u.tree.Check(e) }); err != nil {
				err = u.tree.Blame(e, err)
			}
		}
		if !errors.Is(err, tree.ErrChanged) {
			return want.CRC, err
		}
	}
	// The job has gone on, so only the store has the version that was committed.
	f, err := u.fetchCopy(ctx, e, table)
	if err == nil {
		err = put(f, func() error { return nil })
	}
	if err != nil {
		return 0, fmt.Errorf("%q: %w", want.Name, err)
	}
	return want.CRC, nil
}

func (u *upload) fetchCopy(ctx context.Context, e *index.Entry, table *index.Table) (*os.File, error) {
	f, room, err := u.copies.NewFile(e.Size)
	if err != nil {
		return nil, err
	}
	err = cmp.Or(room.Take(e.Size), f.Truncate(e.Size))
	places := map[index.Ref][]int64{}
	var offset int64
	for _, ref := range e.Blocks {
		if ref >= 0 {
			places[ref] = append(places[ref], offset)
		}
		offset += table.SizeOf(ref)
	}
	spans := transfer.Spans(table, slices.SortedFunc(maps.Keys(places), func(a, b index.Ref) int {
		return cmp.Or(cmp.Compare(table.Blocks[a].Pack, table.Blocks[b].Pack), cmp.Compare(table.Blocks[a].Offset, table.Blocks[b].Offset))
	}), exportSpan)
	if err == nil {
		err = async.ForEach(ctx, tree.Workers, len(spans), func(ctx context.Context, i int) error {
			_, err := spans[i].Fetch(ctx, u.repo.Store, func(ref index.Ref, offset int64, data []byte) (err error) {
				for j := 0; j < len(places[ref]) && err == nil; j++ {
					_, err = f.WriteAt(data, places[ref][j]+offset)
				}
				return err
			})
			return err
		})
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
