package transfer

import (
	"context"
	"maps"
	"slices"
	"strings"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/store"
)

// FindLost returns the packs that are gone or altered, by a lifecycle rule for instance.
// Otherwise every later checkpoint would inherit the hole. It trusts what it could not list.
func FindLost(ctx context.Context, from store.Store, packs []index.Pack) (lost []string) {
	unseen := map[string]map[string]store.Object{}
	for _, pack := range packs {
		folder := format.PackFolder
		if top, _, _ := strings.Cut(pack.Name, "/"); top+"/" != folder { // version 1 has a folder for each upload
			folder = top + "/" + format.UploadOf(pack.Name) + "/"
		}
		if unseen[folder] == nil {
			unseen[folder] = map[string]store.Object{}
		}
		unseen[folder][pack.Name] = pack.Object()
	}
	folders := slices.Collect(maps.Keys(unseen))
	_ = async.ForEach(ctx, Requests, len(folders), func(ctx context.Context, i int) error {
		wanted := unseen[folders[i]]
		err := from.List(ctx, folders[i], func(o store.Object) {
			if want := wanted[o.Name]; o.Size == want.Size && (o.NoCRC || o.CRC == want.CRC) {
				delete(wanted, o.Name)
			}
		})
		if err != nil {
			clear(wanted)
		}
		return nil
	})
	for _, wanted := range unseen {
		lost = slices.AppendSeq(lost, maps.Keys(wanted))
	}
	return lost
}
