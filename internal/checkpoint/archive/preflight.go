package archive

import (
	"context"
	"errors"

	"spot-agent/internal/fsutil/confine"
)

// CheckPath returns the folders that restores have moved files aside to, and whether
// the rule for paths refuses to upload or restore the top of Path. It changes nothing.
func CheckPath(path string, restores bool) (aside []string, err error) {
	p, err := New(Config{Path: path}).findPlace()
	if err != nil {
		return nil, confine.UnlessGone(err)
	}
	defer p.close()
	top, _, err := resolveTop(p.parent, p.name)
	if err == nil {
		defer top.Close()
	}
	if err = confine.UnlessGone(err); err == nil && restores {
		err = p.dir.Allows(confine.Write)
	}
	if err == nil && restores && top != nil && top.IsDir() {
		err = top.Allows(confine.Write)
	}
	return p.asideFolders(), err
}

// Preflight is what an upload would find, here and in the store.
type Preflight struct {
	// Latest is nil if the bucket has no checkpoint.
	Latest *Checkpoint
	// OtherSource is the path that Latest was uploaded from, if that is known and is not Path.
	OtherSource string
	// Aside is true if an upload now would not become the latest.
	Aside bool
}

// Preflight reads Path, the manifest and the latest index, and changes nothing.
func (a *Archive) Preflight(ctx context.Context) (Preflight, error) {
	var p Preflight
	var local []entry
	if t, err := a.scanWork(ctx); err == nil {
		local = t.entries
		t.close()
	} else if !errors.Is(err, ErrEmpty) {
		return p, err
	}
	r, m, err := a.openHistory(ctx)
	if err != nil {
		return p, err
	}
	if line := m.line(); len(line) > 0 {
		known, _ := a.adopt(ctx, a.loadState())
		p.Latest, p.Aside = &line[0], a.MustRestore && (known.isBehind(line[0].ID) || !a.continues(known, local))
		if ix, err := r.readIndex(ctx, line[0].ID); err == nil {
			p.OtherSource = a.otherSource(ix)
		}
	}
	return p, nil
}
