package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

// Export names the files that are also written as plain objects, under their own names.
type Export struct {
	To    func(context.Context) (store.Location, error)
	Files ignore.Patterns
}

// errHeldBack stands for the newest file when another has failed.
var errHeldBack = errors.New("held back")

// export writes the files that have changed since it last did. The newest goes last, and only
// if all others are there: it is likely the status that tells a reader to fetch the rest.
func (u *upload) export(ctx context.Context) error {
	if len(u.Export.Files) == 0 {
		return nil
	}
	to, err := u.Export.To(ctx)
	if err != nil {
		return fmt.Errorf("nothing was exported: %w", err)
	}
	var had map[uint64]bool
	if u.state.ExportedTo == to.String() {
		had = u.state.Exported.Set()
	}
	selected := index.Select(u.tree.Entries, func(e *index.Entry) bool {
		return e.Kind == index.File && u.Export.Files.Selects(u.tree.NameOf(e), false)
	})
	slices.SortStableFunc(selected, func(a, b *index.Entry) int { return a.Modified.Compare(b.Modified) })
	u.update(func(r *UploadResult) { r.NothingToExport = len(selected) == 0 })
	failures := make([]error, len(selected))
	put := func(ctx context.Context, i int) error {
		if e := selected[i]; !had[e.Stamp] {
			if failures[i] = u.exportFile(ctx, to, e); failures[i] == nil {
				u.update(func(r *UploadResult) { r.Exported++ })
			}
		}
		return nil
	}
	if last := len(selected) - 1; last >= 0 {
		_ = async.ForEach(context.WithoutCancel(ctx), transfer.Requests, last, func(_ context.Context, i int) error { return put(ctx, i) })
		if cmp.Or(failures...) == nil {
			_ = put(ctx, last)
		} else if !had[selected[last].Stamp] {
			failures[last] = errHeldBack
		}
	}
	u.state.Exported, u.state.ExportedTo = nil, to.String()
	for i, e := range selected {
		if failures[i] == nil {
			u.state.Exported = u.state.Exported.With(e)
		}
	}
	u.holdState(&u.state)
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		return fmt.Errorf("could not export %s to %s: %w", humanize.Count(len(failures), "file"), to, failures[0])
	}
	return nil
}

func (u *upload) exportFile(ctx context.Context, to store.Location, e *index.Entry) error {
	want := store.Object{Name: u.tree.NameOf(e), Size: e.Size}
	if below, isInside := strings.CutPrefix(to.String()+"/"+want.Name, u.Location.String()+"/"); isInside && format.IsOwn(below) {
		return fmt.Errorf("%q has the name of one of the agent's own objects", want.Name)
	} else if !store.IsName(to.Prefix + want.Name) {
		return fmt.Errorf("%.200q cannot be an object's name", want.Name)
	}
	client, err := u.connect(to)
	if err != nil {
		return err
	}
	f, err := u.tree.Open(e)
	if err != nil {
		return err
	}
	defer f.Close()
	err = tree.Read(ctx, f, tree.Range{Size: e.Size}, func(data []byte) error {
		want.CRC = want.CRC.Update(data)
		return nil
	})
	// So the checksum is that of the committed version, and the store takes no other.
	if err := errors.Join(err, u.tree.Check(e)); err != nil {
		return u.tree.Blame(e, err)
	}
	list, _ := acl.Parse(e.ACL) // it was written by that package
	if err := client.Put(ctx, want, f, store.Access{UID: int(e.UID), GID: int(e.GID), Mode: fs.FileMode(list.Narrow(e.Mode)).Perm()}); err != nil {
		return u.tree.Blame(e, err)
	}
	return nil
}
