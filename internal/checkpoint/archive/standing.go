package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store/gcs"
)

// Lacks returns the permissions that the bucket does not grant this VM, and
// changes nothing. gcs.ErrNotFound means that the server does not tell.
func (a *Archive) Lacks(ctx context.Context) ([]string, error) {
	r, err := a.connect()
	if err != nil {
		return nil, err
	}
	if err := r.List(ctx, r.prefix+manifestName, func(gcs.Object) {}); errors.Is(err, gcs.ErrNotFound) {
		return nil, ErrNoBucket
	} else if err != nil {
		return nil, fmt.Errorf("cannot list (storage.objects.list): %w", err)
	}
	return r.Lacks(ctx, gcs.MayCreate, gcs.MayDelete, gcs.MayGet)
}

// CheckPath returns the folders that restores have moved files aside to, and whether
// the rule for paths refuses to upload or restore the top of Path. It changes nothing.
func CheckPath(path string, restores bool) (aside []string, err error) {
	p, err := New(Config{Path: path}).findPlace()
	if err != nil {
		return nil, unlessAbsent(err)
	}
	defer p.close()
	top, _, err := resolveTop(p.parent, p.name)
	if err == nil {
		defer top.Close()
	}
	if err = unlessAbsent(err); err == nil && restores {
		err = p.dir.Allows(confine.Write)
	}
	if err == nil && restores && top != nil && top.IsDir() {
		err = top.Allows(confine.Write)
	}
	return p.asideFolders(), err
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Standing is how this VM stands to the bucket.
type Standing struct {
	// Latest is nil if the bucket has no checkpoint.
	Latest *Checkpoint
	// OtherSource is the path that Latest was uploaded from, if that is known and is not Path.
	OtherSource string
	// Aside is true if an upload now would not become the latest.
	Aside bool
	// Files and Bytes measure Path.
	Files int
	Bytes int64
}

// Standing reads Path, the manifest and the latest index, and changes nothing.
func (a *Archive) Standing(ctx context.Context) (Standing, error) {
	var s Standing
	var local []entry
	if t, err := a.scanWork(ctx); err == nil {
		local = t.entries
		t.close()
	} else if !errors.Is(err, ErrEmpty) {
		return s, err
	}
	s.Files, s.Bytes = measure(local)
	r, err := a.connect()
	if err != nil {
		return s, err
	}
	m, err := r.readHistory(ctx)
	if err != nil {
		return s, err
	}
	if line := m.line(); len(line) > 0 {
		known, _ := a.adopt(ctx, a.loadState())
		s.Latest, s.Aside = &line[0], a.MustRestore && (known.isBehind(line[0].ID) || !a.continues(known, local))
		if ix, err := r.readIndex(ctx, line[0].ID); err == nil {
			s.OtherSource = a.otherSource(ix)
		}
	}
	return s, nil
}
