package daemon

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"spot-agent/internal/config"
)

const rebindPause = 2 * time.Second

// listener serves /ready and /metrics. An address that is taken is tried again,
// and never stops the agent.
type listener struct {
	mu      sync.Mutex
	address config.Address
	leave   context.CancelFunc
	// bound is where it listens now.
	bound atomic.Value
}

// Address returns where /ready and /metrics are served, or "".
func (a *Agent) Address() string {
	address, _ := a.listener.bound.Load().(string)
	return address
}

func (l *listener) moveTo(address config.Address) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leave != nil && address != l.address {
		l.leave()
	}
}

func (l *listener) serve(ctx context.Context, a *Agent) {
	for ctx.Err() == nil {
		l.mu.Lock()
		stay, leave := context.WithCancel(ctx)
		address := a.config.Load().Listen
		l.address, l.leave = address, leave
		l.mu.Unlock()
		if address != "" {
			a.listenOn(stay, string(address))
		}
		<-stay.Done()
		leave()
	}
}

func (a *Agent) listenOn(ctx context.Context, address string) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		a.log.WithError(err).Error("cannot serve /ready and /metrics; still trying")
	}
	for err != nil {
		select {
		case <-time.After(rebindPause):
			socket, err = net.Listen("tcp", address)
		case <-ctx.Done():
			return
		}
	}
	a.listener.bound.Store(socket.Addr().String())
	defer a.listener.bound.Store("")
	a.log.WithField("address", socket.Addr().String()).Info("serving /ready and /metrics")
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", a.serveReady)
	// HAProxy's health check sends OPTIONS unless told otherwise.
	mux.HandleFunc("OPTIONS /ready", a.serveReady)
	mux.HandleFunc("GET /metrics", a.serveMetrics)
	server := &probeServer{routes: mux, log: a.log, timeout: clientTimeout}
	server.serve(ctx, socket.(*net.TCPListener))
}

func (a *Agent) serveReady(w http.ResponseWriter, r *http.Request) {
	a.awaitInheritance(r.Context())
	w.Header().Set("Cache-Control", "no-store")
	if state, _ := a.engine.State(); state.Draining {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, "ready\n")
}
