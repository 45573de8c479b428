package outbox

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/logging"
)

var update = flag.Bool("update", false, "write the golden file")

// bucket notes the revisions that arrive. fault, if set, decides about each.
type bucket struct {
	store.Store
	mu      sync.Mutex
	fault   func(ctx context.Context, revision int64) error
	arrived []int64
}

func (b *bucket) Create(ctx context.Context, want store.Object, _ io.ReaderAt) error {
	name, _ := format.ParseName(want.Name)
	if b.fault != nil {
		if err := b.fault(ctx, name.Revision); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.arrived = append(b.arrived, name.Revision)
	return nil
}

func (b *bucket) want(t *testing.T, revisions ...int64) {
	t.Helper()
	synctest.Wait()
	if !slices.Equal(slices.Sorted(slices.Values(b.arrived)), revisions) {
		t.Errorf("revisions %v have arrived, want %v", b.arrived, revisions)
	}
}

func (b *bucket) outbox(t *testing.T) *Outbox {
	return New(t.Context(), logging.Discard(), func() (store.Store, error) { return b, nil })
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func report(revision int64) format.Document {
	return format.Report{Origin: format.Origin{Boot: "boot"}, ID: "event", Reason: event.Preemption, NoticedAt: noon}.Encode(revision)
}

func note(vm string, revision int64) format.Document {
	return format.Note{Origin: format.Origin{Boot: "boot of " + vm, VM: format.VM{Instance: event.Instance{Name: vm}}}, WrittenAt: noon}.Encode(revision)
}

func TestTheLastRevisionPassesOneThatHasStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &bucket{fault: func(ctx context.Context, revision int64) error {
			if revision == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}}
		o, began := b.outbox(t), time.Now()
		o.Put(report(1))
		synctest.Wait()
		o.Put(report(2))
		if !o.Flush(t.Context()) || time.Since(began) > 0 {
			t.Errorf("the flush took %s", time.Since(began))
		}
		o.Put(report(2))
		time.Sleep(time.Hour)
		b.want(t, 2)
	})
}

func TestOnlyTheLatestRevisionOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(time.Hour)
		b := &bucket{fault: func(context.Context, int64) error {
			if time.Now().Before(back) {
				return store.ErrDenied
			}
			return nil
		}}
		o := b.outbox(t)
		for revision := range int64(30) {
			o.Put(report(revision + 1))
			time.Sleep(time.Second)
		}
		if arrived, err := o.Health(); !errors.Is(err, store.ErrDenied) || !arrived.IsZero() {
			t.Errorf("in the outage: %v, %v", arrived, err)
		}
		o.Flush(t.Context())
		if arrived, err := o.Health(); err != nil || arrived.Sub(back) > 2*longestPause {
			t.Errorf("after it: %v, %v", arrived, err)
		}
		b.want(t, 30)
	})
}

func TestTheNextBootSendsWhatIsLeftAndRepeatsNothing(t *testing.T) {
	const golden = "testdata/outbox-v1.json"
	stateDir := t.TempDir()
	file := filepath.Join(stateDir, "reports", "outbox.json")
	synctest.Test(t, func(t *testing.T) {
		b := &bucket{fault: func(_ context.Context, revision int64) error {
			if revision > 5 {
				return store.ErrDenied
			}
			return nil
		}}
		o := b.outbox(t)
		o.Recover(stateDir, nil)
		for _, document := range []format.Document{report(5), note("own", 6), note("the image's", 7)} {
			o.Put(document)
		}
		time.Sleep(keepAfter)
		b.want(t, 5)
	})
	written, _ := os.ReadFile(file)
	if *update {
		_ = os.WriteFile(golden, written, 0o644)
	}
	if want, err := os.ReadFile(golden); err != nil || string(written) != string(want) {
		t.Fatalf("%v: the outbox is\n%s\nwant\n%s", err, written, want)
	}
	synctest.Test(t, func(t *testing.T) {
		b := &bucket{}
		o := b.outbox(t)
		o.Recover(stateDir, func(n format.Note) bool { return n.VM.Name == "own" })
		o.Put(report(5))
		b.want(t, 6)
	})
}

// A shutdown gives the store two seconds, after which the network may go.
func TestAFlushGetsTheLastRevisionOutOnceTheNetworkAllows(t *testing.T) {
	refuse := func(context.Context) error { return store.ErrDenied }
	stall := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for name, c := range map[string]struct {
		fault     func(context.Context) error
		revisions int64
		outage    time.Duration
	}{
		"in a long pause between tries":    {refuse, 1, 100 * time.Second},
		"behind its own stalled try":       {stall, 1, time.Millisecond},
		"behind many stalled earlier ones": {stall, maxInFlight + 1, time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				back := time.Now().Add(c.outage)
				b := &bucket{fault: func(ctx context.Context, _ int64) error {
					if time.Now().Before(back) {
						return c.fault(ctx)
					}
					return nil
				}}
				o := b.outbox(t)
				for revision := range c.revisions {
					o.Put(report(revision + 1))
					synctest.Wait()
				}
				time.Sleep(c.outage)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				o.Flush(ctx)
				b.want(t, c.revisions)
				time.Sleep(time.Hour)
				o.Put(note("a", 100))
				if _, err := o.Health(); err != nil {
					t.Errorf("a try that was overtaken counts as a failure: %v", err)
				}
			})
		})
	}
}
