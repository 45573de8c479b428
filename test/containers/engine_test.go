// Package containers tests the binary against a stand-in for the Docker engine.
// test/vm has the cases with a real one.
package containers

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"spot-agent/internal/docker"
	"spot-agent/test/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// box is a container.
type box struct {
	docker.Details
	id, name string
	labels   map[string]string
	// status is what it exits with when it is asked to stop, unless it is deaf.
	status int
	deaf   bool
	// leavesWith holds its exit back until that container has been asked too.
	leavesWith *box
	stopped    bool

	asked, exited chan struct{}
	removed       bool
	grace, starts int
}

type engine struct {
	sync.Mutex
	boxes []*box
}

// newMachine returns a machine whose DOCKER_HOST has the boxes.
func newMachine(t *testing.T, config string, boxes ...*box) (*harness.Machine, *engine) {
	t.Parallel()
	m, e := harness.NewMachine(t, config), &engine{boxes: boxes}
	for _, b := range boxes {
		if b.id == "" {
			b.id = "id-of-" + b.name
		}
		b.State.Running, b.asked, b.exited = !b.stopped, make(chan struct{}), make(chan struct{})
	}
	listener, err := net.Listen("unix", m.Path("docker.sock"))
	harness.Must(t, err)
	server := &http.Server{Handler: e.routes()}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	m.Env = append(m.Env, "DOCKER_HOST=unix://"+m.Path("docker.sock"))
	return m, e
}

func (e *engine) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containers/json", e.list)
	for route, serve := range map[string]func(http.ResponseWriter, *http.Request, *box){
		"GET /containers/{id}/json":   func(w http.ResponseWriter, _ *http.Request, b *box) { _ = json.NewEncoder(w).Encode(e.look(b).Details) },
		"POST /containers/{id}/wait":  e.wait,
		"POST /containers/{id}/stop":  e.stop,
		"POST /containers/{id}/kill":  func(_ http.ResponseWriter, _ *http.Request, b *box) { e.exit(b, 137) },
		"POST /containers/{id}/start": e.start,
	} {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			i := slices.IndexFunc(e.boxes, func(b *box) bool { return b.id == r.PathValue("id") && !e.look(b).removed })
			if i < 0 {
				http.Error(w, `{"message": "No such container"}`, http.StatusNotFound)
				return
			}
			serve(w, r, e.boxes[i])
		})
	}
	// Docker 29 takes these versions. A path without one is deprecated.
	versioned := http.NewServeMux()
	versioned.HandleFunc("GET /_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.52") })
	for minor := 44; minor <= 52; minor++ {
		prefix := fmt.Sprintf("/v1.%d", minor)
		versioned.Handle(prefix+"/", http.StripPrefix(prefix, mux))
	}
	return versioned
}

func (e *engine) look(b *box) box {
	e.Lock()
	defer e.Unlock()
	return *b
}

func (e *engine) list(w http.ResponseWriter, r *http.Request) {
	type entry struct {
		ID     string `json:"Id"`
		Names  []string
		Labels map[string]string
	}
	entries := []entry{}
	for _, b := range slices.Backward(e.boxes) {
		if now := e.look(b); !now.removed && (now.State.Running || r.URL.Query().Has("all")) {
			entries = append(entries, entry{b.id, []string{"/linked/alias", "/" + b.name}, b.labels})
		}
	}
	_ = json.NewEncoder(w).Encode(entries)
}

func (e *engine) wait(w http.ResponseWriter, r *http.Request, b *box) {
	_ = http.NewResponseController(w).Flush()
	select {
	case <-b.exited:
		fmt.Fprintf(w, `{"StatusCode": %d}`, e.look(b).status)
	case <-r.Context().Done():
	}
}

func (e *engine) stop(w http.ResponseWriter, r *http.Request, b *box) {
	grace, _ := strconv.Atoi(r.URL.Query().Get("t"))
	e.Lock()
	b.grace = grace
	e.Unlock()
	close(b.asked)
	obeys := b.asked
	if b.deaf {
		obeys = nil
	} else if b.leavesWith != nil {
		obeys = b.leavesWith.asked
	}
	select {
	case <-obeys:
		e.exit(b, e.look(b).status)
	case <-time.After(time.Duration(grace) * time.Second):
		e.exit(b, 137)
	case <-b.exited:
	case <-r.Context().Done():
	}
	w.WriteHeader(http.StatusNoContent)
}

func (e *engine) exit(b *box, status int) {
	e.Lock()
	defer e.Unlock()
	if b.State.Running {
		b.status, b.removed = status, b.HostConfig.AutoRemove
		b.State.Running, b.State.FinishedAt = false, time.Now()
		close(b.exited)
	}
}

func (e *engine) start(_ http.ResponseWriter, _ *http.Request, b *box) {
	e.Lock()
	defer e.Unlock()
	b.State.Running = true
	b.starts++
}
