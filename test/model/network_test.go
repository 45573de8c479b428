package model

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spot-agent/internal/store"
)

// remote calls the real store from outside the bubble, where its sockets and timers belong.
// The bubble's clock stands still meanwhile.
type remote struct {
	mu    sync.Mutex
	calls chan call
	errs  chan error
}

type call func(context.Context, store.Store) error

func startRemote(t *testing.T, s store.Store) *remote {
	r := &remote{calls: make(chan call), errs: make(chan error)}
	go func() {
		for c := range r.calls {
			r.errs <- c(context.Background(), s)
		}
	}()
	t.Cleanup(func() { close(r.calls) })
	return r
}

func (r *remote) do(c call) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls <- c
	return <-r.errs
}

// request is on its way to the store or, once it has landed, its reply is on the way back.
type request struct {
	task     *task
	op, name string
	data     []byte // of a write
	call     call
	sent     time.Time
	// expectsNone marks a write of the manifest where there is none.
	expectsNone bool

	landed bool
	err    error
	reply  chan error
	// isOrphan says that nobody waits for the reply any more. A write can still land.
	isOrphan atomic.Bool
}

func (r *request) isWrite() bool { return r.op == "create" || r.op == "replace" || r.op == "delete" }
func (r *request) isPack() bool  { return strings.HasPrefix(r.name, "packs/") && r.op != "list" }

// network is the store as the VMs see it. It holds each request until the schedule moves it.
type network struct {
	store.Store // nil: nothing here exports
	remote      *remote

	mu   sync.Mutex
	held []*request
}

type taskKey struct{}

var errNetwork = errors.New("the network failed")

func (n *network) send(ctx context.Context, r *request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.task, _ = ctx.Value(taskKey{}).(*task); r.task == nil {
		return n.remote.do(r.call) // the oracle's own
	}
	r.sent, r.reply = time.Now(), make(chan error, 1)
	n.mu.Lock()
	n.held = append(n.held, r)
	n.mu.Unlock()
	select {
	case err := <-r.reply:
		return err
	case <-ctx.Done():
		r.isOrphan.Store(true)
		return ctx.Err()
	}
}

// find returns requests in an order that does not depend on which goroutine came first.
func (n *network) find(matches func(*request) bool) (found []*request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.held = slices.DeleteFunc(n.held, func(r *request) bool { return r.isOrphan.Load() && (r.landed || !r.isWrite()) })
	for _, r := range n.held {
		if matches(r) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b *request) int { return strings.Compare(a.op+a.name, b.op+b.name) })
	return found
}

func (n *network) answer(r *request, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.held = slices.DeleteFunc(n.held, func(other *request) bool { return other == r })
	r.reply <- err
}

func (n *network) Create(ctx context.Context, want store.Object, src io.ReaderAt) error {
	data := make([]byte, want.Size)
	if _, err := io.ReadFull(io.NewSectionReader(src, 0, want.Size), data); err != nil {
		return err
	}
	return n.send(ctx, &request{op: "create", name: want.Name, data: data, call: func(ctx context.Context, s store.Store) error {
		return s.Create(ctx, want, bytes.NewReader(data))
	}})
}

func (n *network) Replace(ctx context.Context, name string, data []byte, generation int64) error {
	return n.send(ctx, &request{op: "replace", name: name, data: data, expectsNone: generation == 0, call: func(ctx context.Context, s store.Store) error {
		return s.Replace(ctx, name, data, generation)
	}})
}

func (n *network) Delete(ctx context.Context, name string) error {
	return n.send(ctx, &request{op: "delete", name: name, call: func(ctx context.Context, s store.Store) error { return s.Delete(ctx, name) }})
}

func (n *network) Read(ctx context.Context, name string, limit int64) ([]byte, int64, error) {
	var data []byte
	var generation int64
	err := n.send(ctx, &request{op: "read", name: name, call: func(ctx context.Context, s store.Store) (err error) {
		data, generation, err = s.Read(ctx, name, limit)
		return err
	}})
	if err != nil && !errors.Is(err, store.ErrCorrupt) {
		return nil, 0, err
	}
	return data, generation, err
}

func (n *network) ReadRange(ctx context.Context, of store.Object, offset, size int64, w io.Writer) error {
	var data bytes.Buffer
	err := n.send(ctx, &request{op: "read", name: of.Name, call: func(ctx context.Context, s store.Store) error {
		return s.ReadRange(ctx, of, offset, size, &data)
	}})
	if err == nil {
		_, err = data.WriteTo(w)
	}
	return err
}

func (n *network) List(ctx context.Context, prefix string, visit func(store.Object)) error {
	var objects []store.Object
	err := n.send(ctx, &request{op: "list", name: prefix, call: func(ctx context.Context, s store.Store) error {
		return s.List(ctx, prefix, func(o store.Object) { objects = append(objects, o) })
	}})
	for i := 0; err == nil && i < len(objects); i++ {
		visit(objects[i])
	}
	return err
}

// Verify is never held. Its callers share it through a mutex, and synctest cannot wait for those.
func (n *network) Verify(ctx context.Context, want store.Object) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return n.remote.do(func(ctx context.Context, s store.Store) error { return s.Verify(ctx, want) })
}
