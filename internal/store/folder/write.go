package folder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
)

// writer is one try at a write.
type writer struct {
	*call
	name    string
	folders chain
	scratch *confine.Path
	// forFolders gives the access of the folders that lead to the object.
	forFolders grant
}

// write runs publish, which gives an object its name, and then makes that durable.
func (s *folderStore) write(ctx context.Context, name string, forFolders grant, publish func(*writer) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	return s.run(ctx, func(c *call) error {
		return c.retry(func() error {
			w := &writer{call: c, name: name, forFolders: forFolders}
			err := w.try(publish)
			if errors.Is(err, fs.ErrNotExist) && !errors.As(err, new(callersError)) {
				return fmt.Errorf("%w (%v)", errVanished, err)
			}
			return err
		})
	})
}

func (w *writer) try(publish func(*writer) error) error {
	root, err := w.makeRoot(w.forFolders)
	if err != nil {
		return err
	}
	w.folders = chain{root}
	defer func() { w.folders.close() }()
	if w.scratch, err = w.makeFolder(entry{root, scratchName}, root, privateFolder(root.Stat)); err != nil {
		return err
	}
	defer w.scratch.Close()
	if err := w.scratch.Allows(confine.Write | confine.Enter); err != nil {
		return err
	}
	w.sweep(w.scratch)
	if err := publish(w); err != nil {
		return err
	}
	// All of them, since whoever made one may have died before it could sync.
	for _, folder := range slices.Backward(w.folders) {
		if err := w.syncFolder(folder); err != nil {
			return err
		}
	}
	return w.syncRoot(root)
}

// target makes the object's folders, and returns its place. Call it once the draft is
// written, so that a folder is not empty for long and a failed write leaves none.
func (w *writer) target() (entry, error) {
	for _, part := range foldersOf(w.name) {
		next, err := w.makeFolder(entry{w.folders.last(), part}, w.scratch, w.forFolders(w.folders[0].Stat))
		if err != nil {
			return entry{}, err
		}
		w.folders = append(w.folders, next)
	}
	if err := w.ctx.Err(); err != nil {
		return entry{}, err
	}
	target := w.folders.entry(w.name)
	return target, target.checkRemovable()
}

// link gives a draft a name that must be free.
func (w *writer) link(draft, target entry) error {
	err := w.disk.link(draft, target)
	if errors.Is(err, unix.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%v: a store needs a filesystem with hard links", err)
	}
	return err
}

func (s *folderStore) Create(ctx context.Context, want store.Object, src io.ReaderAt) error {
	return s.write(ctx, want.Name, privateFolder, func(w *writer) error {
		draft := newDraft(w.scratch)
		defer w.discard(draft)
		if err := w.writeDraft(draft, want, src, privateFile(w.folders[0].Stat), time.Time{}); err != nil {
			return err
		}
		target, err := w.target()
		if err != nil {
			return err
		}
		// NFS also says "exists" to a link that was sent twice, and succeeded the first time.
		if err = w.link(draft, target); isOccupied(err) {
			return w.verify(target, want)
		}
		return err
	})
}

func (s *folderStore) Put(ctx context.Context, want store.Object, src io.ReaderAt, access store.Access) error {
	access.Mode = access.Mode.Perm()
	return s.write(ctx, want.Name, publicFolder, func(w *writer) error {
		draft := newDraft(w.scratch)
		defer w.discard(draft)
		if err := w.writeDraft(draft, want, src, access, time.Time{}); err != nil {
			return err
		}
		target, err := w.target()
		if err != nil {
			return err
		}
		// NFS says "no such file" to a rename that was sent twice.
		if err = w.disk.rename(draft, target, 0); isGone(err) && w.verify(target, want) == nil {
			return nil
		}
		return err
	})
}

func (s *folderStore) Delete(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	return s.run(ctx, func(c *call) error { return c.retry(func() error { return c.delete(name) }) })
}

func (c *call) delete(name string) error {
	folders, err := c.descend(name)
	if folders == nil {
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		return err
	}
	defer folders.close()
	target := folders.entry(name)
	target.refresh()
	if err := target.checkRemovable(); err != nil {
		return err
	}
	// A stalled Replace must not bring the object back.
	if scratch, err := (entry{folders[0], scratchName}).enter(); err == nil {
		defer scratch.Close()
		lock := lockOf(scratch, name)
		if err := c.evict(lock, holdersOf(lock)); err != nil {
			return err
		}
	}
	if err := c.disk.unlink(target, 0); confine.UnlessGone(err) != nil && !errors.Is(err, unix.EISDIR) {
		return err
	}
	return confine.UnlessGone(c.syncFolder(target.in))
}
