package archive

import (
	"context"
	"strings"
	"time"

	"spot-agent/internal/store"
)

// reuse points unchanged files at the objects of the base checkpoint: this
// VM's last one if it is still kept, else the latest. It returns the places in
// the tree of those files, and of the others.
func (u *upload) reuse(ctx context.Context, m *manifest) (reused, fresh []int, err error) {
	base, err := u.readBase(ctx, m)
	if err != nil {
		return nil, nil, err
	}
	var known map[stamp]bool
	if u.base == u.state.Checkpoint {
		known = u.state.stampSet()
	}
	entries := u.tree.entries
	err = forEach(ctx, diskWorkers, len(entries), func(ctx context.Context, i int) (err error) {
		e := &entries[i]
		e.content = content{}
		stored := base[e.Path]
		if e.Kind != kindFile || stored == nil || stored.Kind != kindFile || u.carried.files[e.stamp] != nil {
			return nil
		}
		same := known[e.stamp]
		if !same {
			same, err = u.tree.holds(ctx, e, stored)
		}
		if same {
			e.content = stored.content
			u.stored.Add(e.Size)
		}
		return err
	})
	for i := range entries {
		if e := &entries[i]; e.Object != "" {
			reused = append(reused, i)
		} else if e.Kind == kindFile {
			fresh = append(fresh, i)
		}
	}
	return reused, fresh, err
}

func (u *upload) readBase(ctx context.Context, m *manifest) (map[string]*entry, error) {
	id := u.state.Checkpoint
	if line := m.line(); !m.keeps(id) && len(line) > 0 {
		id = line[0].ID
	}
	if !m.keeps(id) {
		return nil, nil
	}
	ix, err := u.remote.readIndex(ctx, id)
	if isDamage(err) {
		return nil, nil // everything is sent afresh
	} else if err != nil {
		return nil, err
	}
	u.base = id
	return byPath(ix.entries), nil
}

// audit returns the reused files whose objects are gone or altered, by a
// lifecycle rule for instance. Otherwise every later checkpoint would inherit
// the hole. It may take a quarter of the time left, and trusts what it could
// not list.
func (u *upload) audit(ctx context.Context, reused []int) (lost []int) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/4)
		defer cancel()
	}
	// One listing for each upload that still has a share in the checkpoint.
	unseen := map[string]map[string]int{}
	var folders []string
	for _, i := range reused {
		object := u.tree.entries[i].Object
		top, _, _ := strings.Cut(object, "/")
		folder := object[:len(top)+1+idLength]
		if unseen[folder] == nil {
			unseen[folder], folders = map[string]int{}, append(folders, folder)
		}
		unseen[folder][object] = i
	}
	listed := make([]bool, len(folders))
	_ = forEach(ctx, largeWorkers, len(folders), func(ctx context.Context, f int) error {
		wanted := unseen[folders[f]]
		err := u.remote.List(ctx, folders[f], func(o store.Object) {
			if i, ok := wanted[o.Name]; ok && o == u.tree.entries[i].object() {
				delete(wanted, o.Name)
			}
		})
		listed[f] = err == nil
		return nil
	})
	for f, folder := range folders {
		for _, i := range unseen[folder] {
			if listed[f] {
				lost = append(lost, i)
			}
		}
	}
	return lost
}
