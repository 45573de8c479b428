package gcs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/googleapi"
	storage "google.golang.org/api/storage/v1"

	"spot-agent/internal/store"
)

const (
	// A hierarchical namespace limits the slashes in a name, and the bytes up to and after
	// the last: https://cloud.google.com/storage/docs/folders-overview.
	maxFolderDepth, maxFolderName, maxBaseName = 50, 512, 512

	parallelFolderDeletes = 16
)

// isHierarchical needs only the permission to list. A bucket's namespace never changes.
func (b *bucket) isHierarchical(ctx context.Context) (bool, error) {
	if known := b.hierarchical.Load(); known != nil {
		return *known, nil
	}
	var layout *storage.BucketStorageLayout
	err := b.retry(ctx, func(ctx context.Context, _ watchdog) (err error) {
		layout, err = b.buckets.GetStorageLayout(b.name).Prefix(b.prefix).Fields("hierarchicalNamespace").Context(ctx).Do()
		return err
	})
	if err != nil {
		return false, err
	}
	enabled := layout.HierarchicalNamespace != nil && layout.HierarchicalNamespace.Enabled
	b.hierarchical.Store(&enabled)
	return enabled, nil
}

// checkName asks about the bucket only for a name that a hierarchical one refuses.
// If it gets no answer, the write itself will tell.
func (b *bucket) checkName(ctx context.Context, name string) error {
	var excess string
	switch folder, base := path.Split(name); {
	case strings.Count(folder, "/") > maxFolderDepth:
		excess = fmt.Sprintf("more than %d levels of folders", maxFolderDepth)
	case len(folder) > maxFolderName:
		excess = fmt.Sprintf("more than %d bytes of folders", maxFolderName)
	case len(base) > maxBaseName:
		excess = fmt.Sprintf("more than %d bytes after its last slash", maxBaseName)
	default:
		return nil
	}
	if hierarchical, _ := b.isHierarchical(ctx); !hierarchical {
		return nil
	}
	return fmt.Errorf("a bucket with a hierarchical namespace takes no name with %s, its prefix included", excess)
}

// RemoveEmptyFolders does nothing in a flat bucket, or without the permissions for folders.
// It keeps the store's own folder, on which access may have been granted. A write makes
// the folders that it needs.
func (b *bucket) RemoveEmptyFolders(ctx context.Context, prefix string) error {
	hierarchical, err := b.isHierarchical(ctx)
	if hierarchical {
		err = b.removeEmptyFolders(ctx, prefix)
	}
	if errors.Is(err, store.ErrDenied) || errors.Is(err, store.ErrNotFound) { // an emulator may know no layouts
		return nil
	}
	return err
}

func (b *bucket) removeEmptyFolders(ctx context.Context, prefix string) error {
	empty := map[string]bool{}
	err := b.list(ctx, folderPages, prefix, func(folder listedItem) { empty[folder.Name] = true })
	if delete(empty, ""); err != nil || len(empty) == 0 {
		return err
	}
	err = b.List(ctx, prefix, func(object store.Object) {
		for i := range len(object.Name) {
			if object.Name[i] == '/' {
				delete(empty, object.Name[:i+1])
			}
		}
	})
	if err != nil {
		return err
	}
	byDepth := map[int][]string{}
	for folder := range empty {
		depth := strings.Count(folder, "/")
		byDepth[depth] = append(byDepth[depth], folder)
	}
	for _, depth := range slices.Backward(slices.Sorted(maps.Keys(byDepth))) {
		if err := b.deleteFolders(ctx, byDepth[depth]); err != nil {
			return err
		}
	}
	return nil
}

func (b *bucket) deleteFolders(ctx context.Context, folders []string) error {
	deletes, running := errgroup.WithContext(ctx)
	deletes.SetLimit(parallelFolderDeletes)
	for _, folder := range folders {
		if running.Err() != nil {
			break
		}
		deletes.Go(func() error {
			return b.retry(running, func(ctx context.Context, _ watchdog) error {
				err := b.folders.Delete(b.name, b.prefix+folder).Context(ctx).Do()
				if reply, refused := errors.AsType[*googleapi.Error](err); refused && (reply.Code == http.StatusConflict || reply.Code == http.StatusNotFound) {
					return nil // another VM has filled it, or removed it
				}
				return err
			})
		})
	}
	return cmp.Or(deletes.Wait(), ctx.Err())
}
