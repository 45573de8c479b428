// Package probe serves /ready and /metrics to clients that may be many, slow or silent.
package probe

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/async"
)

const rebindPause = 2 * time.Second

// Listener tries an address that is taken again, and never stops the agent.
type Listener struct {
	Log logrus.FieldLogger
	// Address returns where to listen, or "" for nowhere.
	Address func() string
	Ready   func(context.Context) bool
	Metrics http.HandlerFunc

	mu      sync.Mutex
	address string
	leave   context.CancelFunc
	bound   atomic.Value
}

// Bound returns where it listens now, or "".
func (l *Listener) Bound() string {
	address, _ := l.bound.Load().(string)
	return address
}

// Move follows a change of Address.
func (l *Listener) Move() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leave != nil && l.Address() != l.address {
		l.leave()
	}
}

// Serve returns when ctx ends.
func (l *Listener) Serve(ctx context.Context) {
	for ctx.Err() == nil {
		l.mu.Lock()
		stay, leave := context.WithCancel(ctx)
		address := l.Address()
		l.address, l.leave = address, leave
		l.mu.Unlock()
		if address != "" {
			l.listenOn(stay, address)
		}
		<-stay.Done()
		leave()
	}
}

func (l *Listener) listenOn(ctx context.Context, address string) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		l.Log.WithError(err).Error("cannot serve /ready and /metrics; still trying")
	}
	for ; err != nil; socket, err = net.Listen("tcp", address) {
		if async.Sleep(ctx, rebindPause) != nil {
			return
		}
	}
	l.bound.Store(socket.Addr().String())
	defer l.bound.Store("")
	l.Log.WithField("address", socket.Addr().String()).Info("serving /ready and /metrics")
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", l.serveReady)
	// HAProxy's health check sends OPTIONS unless told otherwise.
	mux.HandleFunc("OPTIONS /ready", l.serveReady)
	mux.HandleFunc("GET /metrics", l.Metrics)
	server := &probeServer{routes: mux, log: l.Log, timeout: clientTimeout}
	server.serve(ctx, socket.(*net.TCPListener))
}

func (l *Listener) serveReady(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if !l.Ready(r.Context()) {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, "ready\n")
}
