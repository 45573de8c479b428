// Package folder is the store in a folder, on a second disk or on NFS. Each object
// is a plain file under its own name.
//
// Machines that share the folder have no lock manager, no common clock and caches
// of their own. So a file is written and synced as a draft, and gets its name from
// one link or rename, which the server carries out or refuses. replace.go builds
// the conditional write from those.
package folder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/store"
)

const (
	// maxCalls bounds the threads that a dead server can hold.
	maxCalls       = 256
	defaultTimeout = 2 * time.Minute
	maxTries       = 20
)

// errVanished says that another machine removed something that a write was using.
var errVanished = errors.New("a draft or its folder was removed meanwhile")

// folderStore is a store.Store and a store.Tidier. It keeps nothing open between
// calls, so it never holds up an unmount.
type folderStore struct {
	path  string
	fstab string
	disk  disk
	calls chan struct{}
	// timeout ends a silent call whose context has no deadline.
	timeout time.Duration
	// rootSynced says that the entries which lead to the store's folder are durable.
	rootSynced atomic.Bool
	lastSweep  atomic.Pointer[time.Time]
}

// CheckHost refuses a URL that has anything between "file://" and its path.
func CheckHost(host string) error {
	if host != "" {
		return errors.New("expected file:///FOLDER, with three slashes")
	}
	return nil
}

// Open prepares the store in the folder that at's prefix names, from / down.
func Open(at store.Location, opts store.Options) (store.Store, error) { return newStore(at, opts), nil }

func newStore(at store.Location, opts store.Options) *folderStore {
	return &folderStore{
		path: "/" + strings.TrimSuffix(at.Prefix, "/"), fstab: "/etc/fstab", disk: kernel{},
		calls: make(chan struct{}, maxCalls), timeout: cmp.Or(opts.RetryTimeout, defaultTimeout),
	}
}

// call is one use of the store. Its work runs on a goroutine that may be left behind.
type call struct {
	*folderStore
	ctx      context.Context
	requests chan func()
}

// run returns when ctx ends, even if work is stuck in a system call.
func (s *folderStore) run(ctx context.Context, work func(*call) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	silence := time.NewTimer(s.timeout)
	defer silence.Stop()
	overdue := silence.C
	if _, bounded := ctx.Deadline(); bounded {
		overdue = nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &call{s, ctx, make(chan func())}
	done := make(chan error, 1)
	for admit := s.calls; ; silence.Reset(s.timeout) {
		select {
		case admit <- struct{}{}:
			admit = nil
			go func() {
				defer func() { <-s.calls }()
				done <- work(c)
			}()
		case request := <-c.requests:
			request()
		case err := <-done:
			if errors.Is(err, fs.ErrPermission) && !errors.As(err, new(callersError)) {
				return fmt.Errorf("%w: %w", store.ErrDenied, err)
			}
			return err
		case <-overdue:
			return fmt.Errorf("%s has not answered for %s", s.path, s.timeout)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// callersError came from the caller's reader or writer, and says nothing of the store.
type callersError struct{ error }

func (e callersError) Unwrap() error { return e.error }

// inCaller runs f on the caller's goroutine, unless that has left. So work that was
// left behind never touches the caller's readers, writers or results.
func (c *call) inCaller(f func() error) (err error) {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	done := make(chan struct{})
	select {
	case c.requests <- func() { defer close(done); err = f() }:
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
	if <-done; err != nil {
		return callersError{err}
	}
	return nil
}

// retry starts try again when another machine has removed what it had open.
func (c *call) retry(try func() error) error {
	backoff := async.NewBackoff(time.Millisecond, 100*time.Millisecond)
	backoff.RandomizationFactor = 0.5
	for tries := 1; ; tries++ {
		err := try()
		mayPass := errors.Is(err, errVanished) || errors.Is(err, unix.ESTALE)
		if !mayPass || errors.As(err, new(callersError)) || tries == maxTries {
			return err
		}
		if err := backoff.Sleep(c.ctx); err != nil {
			return err
		}
	}
}
