package archive

import (
	"context"
	"slices"
	"testing"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
)

// retried is a store whose next write of the manifest gets through unheard, and is sent again.
type retried struct {
	store.Store
	meanwhile func()
}

func (r *retried) Replace(ctx context.Context, name string, document []byte, generation int64) error {
	if meanwhile := r.meanwhile; meanwhile != nil && name == format.ManifestName {
		r.meanwhile = nil
		if err := r.Store.Replace(ctx, name, document, generation); err != nil {
			return err
		}
		meanwhile()
	}
	return r.Store.Replace(ctx, name, document, generation)
}

func TestAnUnheardCommitIsNotMadeTwice(t *testing.T) {
	for name, goOn := range map[string]func(other vm){
		"it has another index": func(other vm) {
			other.date("step", 0)
			other.save(nil)
		},
		"it is no longer kept": func(other vm) { other.save(files{"step": "2"}) },
	} {
		t.Run(name, func(t *testing.T) {
			server := start(t)
			v, other := newVM(t, server), newVM(t, server)
			other.Keep = 1
			client, err := v.connect(v.Location)
			must(t, err)
			var committed, want []string
			v.clients[v.Location] = &retried{client, func() {
				committed = other.kept()
				other.restore(RestoreOptions{}, Restored)
				goOn(other)
				want = other.kept()
			}}
			result := v.save(files{"step": "1"})
			if result.ID != committed[0] || result.Unchanged || !slices.Equal(v.kept(), want) {
				t.Errorf("committed %s, reported %s (unchanged: %t), and the store keeps %s in place of %s", committed, result.ID, result.Unchanged, v.kept(), want)
			}
			expectLatest(t, server, other.tree())
		})
	}
}
