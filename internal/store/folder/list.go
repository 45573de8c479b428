package folder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
)

const pageSize = 1000

// walk visits what lies below a folder, a page at a time.
type walk struct {
	*call
	prefix string
	seen   int
	// missed says that a file or folder went while it was being listed.
	missed bool
	// files, if set, gets each page's objects. left, if set, gets each folder after its content.
	files func([]store.Object) error
	left  func(entry) error
}

// List tells no checksums: only reading a file gives its own.
func (s *folderStore) List(ctx context.Context, prefix string, visit func(store.Object)) error {
	return s.run(ctx, func(c *call) error {
		return (&walk{call: c, prefix: prefix, files: func(page []store.Object) error {
			return c.inCaller(func() error {
				for _, object := range page {
					visit(object)
				}
				return nil
			})
		}}).start()
	})
}

// RemoveEmptyFolders keeps the store's own folder. A write whose folder it takes makes that again.
func (s *folderStore) RemoveEmptyFolders(ctx context.Context, prefix string) error {
	return s.run(ctx, func(c *call) error {
		return (&walk{call: c, prefix: prefix, left: func(folder entry) error {
			if err := c.inCaller(func() error { return nil }); err != nil { // a sign of life
				return err
			}
			err := folder.checkRemovable()
			if err == nil {
				err = c.disk.unlink(folder, unix.AT_REMOVEDIR)
			}
			if isOccupied(err) || isGone(err) || errors.Is(err, unix.EBUSY) {
				return nil
			}
			return err
		}}).start()
	})
}

func (w *walk) start() error {
	parts := foldersOf(w.prefix)
	above := ""
	if len(parts) > 0 {
		above = strings.Join(parts, "/") + "/"
		if err := checkName(strings.TrimSuffix(above, "/")); err != nil {
			return err
		}
	}
	var folders chain
	err := w.retry(func() (err error) { folders, err = w.descend(w.prefix); return err })
	if folders == nil {
		return err
	}
	defer folders.close()
	if err = w.folder(folders.last(), above); w.missed || isGone(err) {
		// That is another machine's prune only if the store is still there. When NFS loses
		// the whole export, each file seems gone, and the listing would be silently short.
		err = cmp.Or(unlessGone(err), checkReadable(folders[0]))
	}
	if err != nil || w.left == nil || len(parts) == 0 {
		return err
	}
	return w.left(entry{folders[len(folders)-2], path.Base(above)})
}

func unlessGone(err error) error {
	if isGone(err) {
		return nil
	}
	return err
}

func checkReadable(root *confine.Path) error {
	file, err := root.Open(os.O_RDONLY)
	if err == nil {
		defer file.Close()
		_, err = file.Readdirnames(1)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s went away while it was listed: %v", root.Real, err)
	}
	return nil
}

// folder walks a folder whose objects' names start with above.
func (w *walk) folder(folder *confine.Path, above string) error {
	file, err := folder.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		names, err := file.Readdirnames(pageSize)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if w.seen += len(names); w.seen > store.MaxListed {
			return fmt.Errorf("%s holds more than %d files and folders", w.path, store.MaxListed)
		}
		if err := w.page(folder, above, names); err != nil {
			return err
		}
	}
}

func (w *walk) page(folder *confine.Path, above string, names []string) error {
	var objects []store.Object
	for _, name := range names {
		e, full := entry{folder, name}, above+name
		if !strings.HasPrefix(full, w.prefix) || isReserved(name) || !store.IsName(full) {
			continue
		}
		stat, err := e.stat()
		if isGone(err) {
			e.refresh()
			stat, err = e.stat()
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case err != nil:
		case kind == unix.S_IFREG:
			objects = append(objects, store.Object{Name: full, Size: stat.Size, NoCRC: true})
		case kind == unix.S_IFDIR:
			err = w.subfolder(e, full+"/")
		}
		if isGone(err) {
			w.missed = true
		} else if err != nil {
			return err
		}
	}
	if w.files == nil {
		return w.ctx.Err()
	}
	return w.files(objects)
}

func (w *walk) subfolder(e entry, above string) error {
	folder, err := e.enter()
	if err != nil {
		return err
	}
	err = w.folder(folder, above)
	if _ = folder.Close(); err != nil || w.left == nil {
		return err
	}
	return w.left(e)
}
