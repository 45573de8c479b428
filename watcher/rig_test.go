package watcher

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/internal/async"
	"spot-agent/internal/simulator"
	"spot-agent/watcher/gce"
)

// Two faults that belong to the network rather than to the server.
const (
	refused   simulator.Fault = "refused"
	blackhole simulator.Fault = "blackhole"
)

// rig joins a watcher and the simulator in memory, on a virtual clock.
type rig struct {
	*simulator.Server
	watcher *Watcher
	logs    *test.Hook
	start   func()

	accepted chan net.Conn
	closed   chan struct{}
	network  atomic.Value // simulator.Fault
	latency  atomic.Int64
	dials    atomic.Int64

	mu      sync.Mutex
	notices []Announcement
}

func withRig(t *testing.T, body func(*testing.T, *rig)) {
	t.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")
	t.Setenv("POD_NAME", "")
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Server: simulator.New(), accepted: make(chan net.Conn), closed: make(chan struct{})}
		r.network.Store(simulator.Healthy)
		log, hook := test.NewNullLogger()
		r.watcher, r.logs = New(log), hook
		r.watcher.dial = r.dial
		r.watcher.machine.Load().Devices = fstest.MapFS{}
		go func() { _ = r.Serve(pipeListener{r}) }()
		r.start = func() {
			go r.watcher.watch(t.Context(), func(n Announcement) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.notices = append(r.notices, n)
			})
			pass(time.Second)
		}
		t.Cleanup(func() { _ = r.Close(); pass(time.Minute) })
		body(t, r)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	r.dials.Add(1)
	switch r.network.Load() {
	case refused:
		return nil, syscall.ECONNREFUSED
	case blackhole:
		<-ctx.Done()
	}
	if async.Sleep(ctx, time.Duration(r.latency.Load())) != nil {
		return nil, ctx.Err()
	}
	client, server := net.Pipe()
	select {
	case r.accepted <- server:
		return client, nil
	case <-r.closed:
		return nil, net.ErrClosed
	}
}

func (r *rig) setFault(fault simulator.Fault) {
	r.network.Store(fault)
	if fault == refused || fault == blackhole {
		fault = simulator.Reset
	}
	r.SetFault("", fault)
}

// raised lists the notices that were not withdrawals.
func (r *rig) raised() (notices []Announcement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range r.notices {
		if n.Reason != "" {
			notices = append(notices, n)
		}
	}
	return notices
}

func (r *rig) last() Announcement {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.notices[len(r.notices)-1]
}

func (r *rig) logged(word string) (count int) {
	for _, entry := range r.logs.AllEntries() {
		if strings.Contains(entry.Message, word) {
			count++
		}
	}
	return count
}

func (r *rig) totalRequests() (sum int) {
	for _, key := range []string{gce.Preempted, gce.Maintenance, gce.ShutdownDetails, gce.ShutdownStatus, gce.NoticeAttribute} {
		count, _ := r.Requests(key)
		sum += count
	}
	return sum
}

type pipeListener struct{ *rig }

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipeListener) Close() error   { close(l.closed); return nil }
func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
