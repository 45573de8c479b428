package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fakeAPI is an API server and kubelet in memory, for tests of timing on a
// virtual clock. test/kube runs the agent against the real server.
type fakeAPI struct {
	t     *testing.T
	start time.Time

	mu sync.Mutex
	// fault may answer a request in the server's place; errHang never answers.
	fault    func(*http.Request) (*http.Response, error)
	node     map[string]any
	version  int
	pods     map[string]*fakePod
	changes  [][]byte // a list's resourceVersion counts them
	watchers []chan []byte
	events   []corev1.Event
	requests int
	deadline time.Time
}

var errHang = errors.New("hang")

type fakePod struct {
	pod
	// stopsIn is how long it takes to obey SIGTERM, unless its grace ends first.
	stopsIn time.Duration
	// heldUntil is when its disruption budget allows the eviction.
	heldUntil time.Duration
	whenGone  func()

	stoppedBy string // "eviction" or "delete"
	stoppedAt time.Duration
	grace     time.Duration
	gone      bool
	goneAt    time.Duration
	// condition is the one that the agent set, and conditionFirst that it came before the stop.
	condition      string
	conditionFirst bool
}

const never = 24 * time.Hour

func newFakeAPI(t *testing.T, timeLeft time.Duration) *fakeAPI {
	f := &fakeAPI{t: t, start: time.Now(), pods: map[string]*fakePod{}, deadline: time.Now().Add(timeLeft)}
	f.edit(`{"metadata": {"name": "n", "uid": "node-uid"}, "spec": {}}`)
	return f
}

func (f *fakeAPI) now() time.Duration { return time.Since(f.start) }

func (f *fakeAPI) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fakeAPI) agent(boot string) *Node {
	return &Node{Name: "n", BootID: boot, OwnPod: "ns/agent", transport: f}
}

func (f *fakeAPI) notice(id string) Notice {
	return Notice{ID: id, Reason: "preemption", Deadline: func() (deadline time.Time) {
		f.locked(func() { deadline = f.deadline })
		return deadline
	}}
}

func (f *fakeAPI) drain() (string, error) { return f.drainFor(f.agent("boot-1"), f.notice("event-1")) }

func (f *fakeAPI) drainFor(n *Node, notice Notice) (string, error) {
	ctx, cancel := context.WithDeadline(f.t.Context(), notice.Deadline())
	defer cancel()
	return n.Drain(ctx, notice, func(string) {})
}

func quietLog() *logrus.Logger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return log
}

// add binds a running pod with the given grace period in seconds.
func (f *fakeAPI) add(name string, grace int64, options ...func(*fakePod)) *fakePod {
	p := &fakePod{}
	p.Metadata.Namespace, p.Metadata.Name = "ns", name
	p.Spec.GraceSeconds, p.Status.Phase = &grace, "Running"
	for _, option := range options {
		option(p)
	}
	f.locked(func() {
		f.version++
		p.Metadata.UID = fmt.Sprint("uid-", f.version)
		f.pods[name] = p
		f.publish("ADDED", p)
	})
	return p
}

func critical(p *fakePod) { p.Spec.PriorityClass = "system-cluster-critical" }

func stopsIn(d time.Duration) func(*fakePod)   { return func(p *fakePod) { p.stopsIn = d } }
func heldUntil(d time.Duration) func(*fakePod) { return func(p *fakePod) { p.heldUntil = d } }

func ownedBy(kind string) func(*fakePod) {
	return func(p *fakePod) { p.Metadata.Owners = []owner{{Kind: kind, UID: kind, Controller: true}} }
}

func inPhase(phase, reason string) func(*fakePod) {
	return func(p *fakePod) { p.Status.Phase, p.Status.Reason = phase, reason }
}

// edit applies a JSON merge patch to the node.
func (f *fakeAPI) edit(patch string) { f.locked(func() { f.editLocked([]byte(patch)) }) }

func (f *fakeAPI) editLocked(text []byte) {
	var patch any
	if err := json.Unmarshal(text, &patch); err != nil {
		f.t.Error(err)
	}
	f.version++
	f.node = merge(f.node, patch).(map[string]any)
	f.node["metadata"].(map[string]any)["resourceVersion"] = strconv.Itoa(f.version)
}

func merge(target, patch any) any {
	fields, ok := patch.(map[string]any)
	if !ok {
		return patch
	}
	merged, _ := target.(map[string]any)
	if merged == nil {
		merged = map[string]any{}
	}
	for key, value := range fields {
		if merged[key] = merge(merged[key], value); value == nil {
			delete(merged, key)
		}
	}
	return merged
}

func (f *fakeAPI) currentNode() (node nodeObject) {
	f.locked(func() { f.decode(reply(200, f.node).Body, &node) }) //nolint:bodyclose // in memory
	return node
}

func (f *fakeAPI) decode(body io.Reader, into any) {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields() // the real server would drop a misspelt key in silence
	if err := decoder.Decode(into); err != nil {
		f.t.Error(err)
	}
}

func reply(code int, body any) *http.Response {
	w := httptest.NewRecorder()
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
	return w.Result()
}

func status(code int, message string) *http.Response {
	return reply(code, map[string]string{"message": message})
}

func (f *fakeAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	var response *http.Response
	var err error
	f.locked(func() {
		f.requests++
		if f.fault != nil {
			response, err = f.fault(r) //nolint:bodyclose // the caller closes it
		}
		if response == nil && err == nil {
			response = f.serve(r) //nolint:bodyclose // the caller closes it
		}
	})
	if errors.Is(err, errHang) {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	return response, err
}

func isEviction(r *http.Request) bool  { return strings.HasSuffix(r.URL.Path, "/eviction") }
func isCondition(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/status") }
func isWatch(r *http.Request) bool     { return r.URL.Query().Has("watch") }

func (f *fakeAPI) serve(r *http.Request) *http.Response {
	switch {
	case isCondition(r):
		var patch corev1.Pod
		f.decode(r.Body, &patch)
		p := f.pods[path.Base(path.Dir(r.URL.Path))]
		if p == nil || p.Metadata.UID != string(patch.UID) {
			return status(404, "not found")
		}
		p.condition, p.conditionFirst = string(patch.Status.Conditions[0].Type), p.stoppedBy == ""
		return reply(200, p.pod)
	case r.Method == http.MethodPatch:
		text, _ := io.ReadAll(r.Body)
		var patch nodePatch
		f.decode(bytes.NewReader(text), &patch)
		if patch.Metadata.ResourceVersion != f.node["metadata"].(map[string]any)["resourceVersion"] {
			return status(409, "the object has been modified")
		}
		f.editLocked(text)
		return reply(200, f.node)
	case r.URL.Path == "/api/v1/nodes/n":
		return reply(200, f.node)
	case r.URL.Path == "/api/v1/namespaces/default/events":
		var event corev1.Event
		f.decode(r.Body, &event)
		if len(f.events) > 0 && f.events[0].Name == event.Name {
			return status(409, "already exists")
		}
		f.events = append(f.events, event)
		return reply(201, event)
	case isWatch(r):
		return f.watch(r)
	case r.URL.Path == "/api/v1/pods":
		list := podList{Kind: "PodList"}
		list.Metadata.ResourceVersion = strconv.Itoa(len(f.changes))
		for _, p := range f.pods {
			list.Items = append(list.Items, p.pod)
		}
		return reply(200, list)
	case isEviction(r):
		var request policyv1.Eviction
		f.decode(r.Body, &request)
		return f.stop(request.Name, "eviction", *request.DeleteOptions)
	case r.Method == http.MethodDelete:
		var options metav1.DeleteOptions
		f.decode(r.Body, &options)
		return f.stop(path.Base(r.URL.Path), "delete", options)
	}
	return status(404, "not found")
}

func (f *fakeAPI) stop(name, how string, options metav1.DeleteOptions) *http.Response {
	p := f.pods[name]
	switch {
	case p == nil:
		return status(404, "not found")
	case p.Metadata.UID != string(*options.Preconditions.UID):
		return status(409, "the UID in the precondition does not match")
	case how == "eviction" && p.stoppedBy == "" && f.now() < p.heldUntil:
		return reply(429, json.RawMessage(`{"details": {"causes": [{"reason": "DisruptionBudget"}]}}`))
	}
	grace := seconds(*options.GracePeriodSeconds)
	if p.stoppedBy == "" {
		p.stoppedBy, p.stoppedAt, p.grace = how, f.now(), grace
	}
	p.grace = min(p.grace, grace)
	p.Metadata.DeletionTimestamp = f.start.Add(p.stoppedAt + p.grace)
	p.Metadata.DeletionGraceSeconds = int64(p.grace / time.Second)
	f.publish("MODIFIED", p)
	timer := time.AfterFunc(p.stoppedAt+min(p.stopsIn, p.grace)-f.now(), func() { f.remove(p) })
	f.t.Cleanup(func() { timer.Stop() })
	return status(201, "")
}

// remove adds a replacement first, so that no list falls between the two and finds the node empty.
func (f *fakeAPI) remove(p *fakePod) {
	var replace func()
	f.locked(func() { replace, p.whenGone = p.whenGone, nil })
	if replace != nil {
		replace()
	}
	f.locked(func() {
		if !p.gone {
			p.gone, p.goneAt = true, f.now()
			delete(f.pods, p.Metadata.Name)
			f.publish("DELETED", p)
		}
	})
}

func (f *fakeAPI) publish(change string, p *fakePod) {
	line, _ := json.Marshal(map[string]any{"type": change, "object": p.pod})
	f.changes = append(f.changes, line)
	for _, watcher := range f.watchers {
		select {
		case watcher <- line:
		default: // Its reader has left.
		}
	}
}

func (f *fakeAPI) watch(r *http.Request) *http.Response {
	lines := make(chan []byte, 1000)
	from, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	for _, line := range f.changes[from:] {
		lines <- line
	}
	f.watchers = append(f.watchers, lines)
	reader, writer := io.Pipe()
	go func() {
		for {
			select {
			case line := <-lines:
				_, _ = writer.Write(line)
			case <-r.Context().Done():
				writer.CloseWithError(r.Context().Err())
				return
			}
		}
	}()
	return &http.Response{StatusCode: 200, Body: reader}
}
