package archive

import (
	"context"
	"errors"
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

// unanswered is a store whose writes of the manifest get through, and fail.
type unanswered struct{ store.Store }

func (u unanswered) Replace(ctx context.Context, name string, document []byte, generation int64) error {
	return errors.Join(u.Store.Replace(ctx, name, document, generation), context.DeadlineExceeded)
}

// saveUnanswered commits f, and hears no reply.
func (v vm) saveUnanswered(reason string, f files) {
	v.t.Helper()
	v = v.restarted()
	client, err := v.connect(v.Location)
	must(v.t, err)
	v.clients[v.Location] = unanswered{client}
	v.write(f)
	if _, err := v.Upload(v.t.Context(), UploadOptions{Reason: reason}); !errors.Is(err, context.DeadlineExceeded) {
		v.t.Fatalf("got %v", err)
	}
}

func TestWorkThatWasSetAsideUnheardIsNotIdleness(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	newVM(t, server).save(files{"step": "1"})
	v.saveUnanswered(ReasonRehearsal, files{"step": "2"})
	if result := v.save(nil); result.isAside() {
		t.Errorf("set aside because %s", result.Setback.Cause)
	}
	expectLatest(t, server, v.tree())
}

func TestIdlenessThatWasSetAsideUnheardIsNotWork(t *testing.T) {
	server := start(t)
	idle, busy := newVM(t, server), newVM(t, server)
	busy.Keep = 1
	busy.save(files{"step": "10"})
	idle.restore(RestoreOptions{}, Restored)
	busy.save(files{"step": "5000"})
	idle.saveUnanswered("periodic", nil)
	idle.save(nil)
	expectLatest(t, server, busy.tree())
}

func TestAnUnchangedUploadOutlastsTheLossOfTheManifest(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.save(files{"step": "1"})
	v.saveUnanswered("periodic", files{"step": "2"})
	next := newVM(t, server)
	next.restore(RestoreOptions{}, Restored)
	result := next.save(nil)
	server.Remove(prefix + format.ManifestName)
	if kept := next.kept(); !result.Unchanged || kept[0] != result.ID {
		t.Errorf("%s was ok (unchanged: %t), and the store keeps %s", result.ID, result.Unchanged, kept)
	}
}

func TestAVMKeepsItsLineThroughUnheardCommitsInARow(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.MustRestore, v.Keep = true, 1
	v.save(files{"step": "1"})
	for _, step := range []string{"2", "3", "4"} {
		v.saveUnanswered("periodic", files{"step": step})
	}
	if result := v.restarted().save(files{"step": "5"}); result.isAside() || len(v.kept()) != 1 {
		t.Errorf("setback: %v, and the store keeps %s", result.Setback, v.kept())
	}
	expectLatest(t, server, v.tree())
}

// verifying is a store that tells of each Verify.
type verifying struct {
	store.Store
	before func()
}

func (v verifying) Verify(ctx context.Context, want store.Object) error {
	v.before()
	return v.Store.Verify(ctx, want)
}

func TestARollbackIsNotedBeforeTheOldFilesAreLookedUp(t *testing.T) {
	v := newVM(t, start(t))
	first := v.save(files{"step": "1"})
	v.save(files{"step": "2"})
	var noted string
	v.clients[v.Location] = verifying{v.clients[v.Location], func() { noted = v.restarted().loadState().Rollback }}
	if v.restore(RestoreOptions{Checkpoint: first.ID}, Restored); noted != first.ID {
		t.Errorf("a power cut would have left the rollback %q", noted)
	}
}
