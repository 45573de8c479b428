package restore

import (
	"context"
	"fmt"
	"strings"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/repo"
)

// checkSparesStore is for a store that lies at the path below, in the folder that is restored
// into. --only touches nothing but what it selects, so it is enough that this is elsewhere.
func checkSparesStore(ctx context.Context, from repo.Repo, below string, opts archive.RestoreOptions) error {
	head, err := from.ReadHead(ctx)
	if err != nil {
		return err
	}
	for _, c := range head.Checkpoints {
		// Unless one is named, a restore may fall back to any that was not set aside.
		if c.ID != opts.Checkpoint && (opts.Checkpoint != "" || c.Aside) {
			continue
		}
		ix, err := from.ReadIndex(ctx, c.Index)
		if format.IsDamage(err) {
			continue // as the restore will
		} else if err != nil {
			return err
		}
		for _, e := range ix.Entries {
			name, isFolder := e.Path, e.Kind == index.Folder
			if top := index.TopOf(ix.SourceName(), ix.Entries); top.IsFile {
				name = top.Join(name)
			}
			isInside, displaces := strings.HasPrefix(name, below+"/"), !isFolder && strings.HasPrefix(below+"/", name+"/")
			if (isInside || displaces) && opts.Only.Selects(name, isFolder) {
				return fmt.Errorf("%q of checkpoint %s would go where the store is: choose another --to, or leave it out of --only", name, c.ID)
			}
		}
	}
	return nil
}
