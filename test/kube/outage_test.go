//go:build kube

package kube

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

// halfDone starts a drain, and returns when the ordinary pod is stopping and
// the critical one is still waiting for its turn.
func halfDone(v *vm) *process { return halfDoneBy(v, v.startOnce) }

func halfDoneBy(v *vm, start func() *process) *process {
	v.run("web", podSpec{annotations: stopsIn + ": never"})
	v.run("dns", podSpec{spec: "priorityClassName: system-cluster-critical"})
	agent := start()
	v.metadata.Preempt()
	eventually(v.t, "the first eviction", func() bool { return len(v.requests(audited.evicts)) > 0 })
	return agent
}

func wantFinish(v *vm, agent *process) {
	harness.Must(v.t, removePod(new(get[corev1.Pod](v.t, v.podsPath()+"/web"))))
	harness.WantText(v.t, agent.wantResult(event.OK), "2 of 2 pods gone")
	v.wantPods()
}

// It is not parallel, as the server is everyone's.
func TestAPIServerKilledInTheMiddle(t *testing.T) {
	v := newSpotNode(t).boot(longNotice)
	agent := halfDone(v)
	cluster.Kill("kube-apiserver")
	harness.Must(t, cluster.StartAPIServer())
	wantFinish(v, agent)
}

func TestConnectionGoesSilentInTheMiddle(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot(longNotice)
	link := newLink(v)
	agent := halfDone(v)
	link.silence()
	wantFinish(v, agent)
}

func TestAPIServerNeverComesBack(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot("budget: 15s\n" + nodeHandler)
	link := newLink(v)
	agent := halfDone(v)
	harness.Must(t, link.listener.Close())
	link.silence()
	harness.WantText(t, agent.wantResult(event.Timeout), v.name+"/web", v.name+"/dns", "0 of 2 pods gone")
}

// A webhook whose pod was on a preempted node answers nothing, and by default
// the API server waits 10 s before it goes on without it.
func TestEvictionOutwaitsASilentWebhook(t *testing.T) {
	t.Parallel()
	n := newSpotNode(t)
	n.run("web", podSpec{})
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer silent.Close()
	create(t, "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", `
metadata: {name: %s}
webhooks:
  - name: silent.example.com
    clientConfig: {url: "https://%s"}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}]
    failurePolicy: Ignore
    sideEffects: None
    admissionReviewVersions: [v1]`, n.name, silent.Addr())
	v := n.boot(longNotice)
	agent := v.startOnce()
	v.metadata.Preempt()
	harness.WantText(t, agent.wantResult(event.OK), "1 of 1 pods gone")
}

// link relays TCP between a VM and the API server.
type link struct {
	listener net.Listener
	// A connection carries data only in the era in which it was opened.
	era  atomic.Int64
	open atomic.Int64
}

func newLink(v *vm) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(v.t, err)
	v.t.Cleanup(func() { _ = listener.Close() })
	v.apiServer = listener.Addr().String()
	l := &link{listener: listener}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(near)
		}
	}()
	return l
}

// silence makes the open connections drop all data, without closing them.
func (l *link) silence() { l.era.Add(1) }

func (l *link) relay(near net.Conn) {
	l.open.Add(1)
	defer l.open.Add(-1)
	defer near.Close()
	far, err := net.Dial("tcp", cluster.Address)
	if err != nil {
		return
	}
	defer far.Close()
	era := l.era.Load()
	go io.Copy(gate{l, era, near}, far) //nolint:errcheck // ends with the connection
	_, _ = io.Copy(gate{l, era, far}, near)
}

type gate struct {
	link *link
	era  int64
	to   io.Writer
}

func (g gate) Write(data []byte) (int, error) {
	if g.link.era.Load() != g.era {
		return len(data), nil
	}
	return g.to.Write(data)
}
