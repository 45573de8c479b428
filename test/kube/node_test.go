//go:build kube

package kube

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/test/internal/harness"
)

const (
	spotLabel = `cloud.google.com/gke-spot: "true"`
	spotTaint = `{key: cloud.google.com/gke-spot, value: "true", effect: NoSchedule}`

	agentTaint        = "spot-agent/going-down"
	loadBalancerLabel = "node.kubernetes.io/exclude-from-external-load-balancers"
)

// testNode is a node with a namespace and a pool of the same name, so that
// tests do not meet.
type testNode struct {
	t    *testing.T
	name string
}

func newSpotNode(t *testing.T) *testNode { return newNode(t, spotLabel, spotTaint) }

func newNode(t *testing.T, labels, taints string) *testNode {
	t.Helper()
	n := &testNode{t: t, name: "node-" + strings.ToLower(rand.Text()[:8])}
	create(t, "/api/v1/namespaces", `{metadata: {name: %s}}`, n.name)
	n.register(n.name, labels, taints)
	return n
}

func (n *testNode) register(name, labels, taints string) {
	n.t.Helper()
	create(n.t, "/api/v1/nodes", `
metadata: {name: %s, labels: {kubernetes.io/os: linux, pool: %s, %s}}
spec: {taints: [%s]}
status:
  capacity: {cpu: "8", memory: 32Gi, pods: "256"}
  conditions: [{type: Ready, status: "True"}]`, name, n.name, labels, taints)
}

// addSpare gives replacements somewhere to go.
func (n *testNode) addSpare() string {
	n.register(n.name+"-spare", "", "")
	return n.name + "-spare"
}

func (n *testNode) path() string        { return "/api/v1/nodes/" + n.name }
func (n *testNode) object() corev1.Node { return get[corev1.Node](n.t, n.path()) }

// marks shows the cordon, taints, exclusion label and annotations.
func (n *testNode) marks() string {
	node := n.object()
	var marks []string
	if node.Spec.Unschedulable {
		marks = append(marks, "cordon")
	}
	for _, taint := range node.Spec.Taints {
		marks = append(marks, taint.ToString())
	}
	if value, set := node.Labels[loadBalancerLabel]; set {
		marks = append(marks, "excluded="+value)
	}
	for key := range node.Annotations {
		marks = append(marks, key)
	}
	return strings.Join(marks, " ")
}

const (
	inService = "cloud.google.com/gke-spot=true:NoSchedule"
	goingDown = inService + " " + agentTaint + "=preemption:NoSchedule excluded=true spot-agent/marks"
)

func (n *testNode) wantMarks(want string) {
	n.t.Helper()
	if got := n.marks(); got != want {
		n.t.Errorf("the node has %q; want %q", got, want)
	}
}

func (n *testNode) awaitMarks(want string) {
	n.t.Helper()
	harness.Must(n.t, poll(func() error {
		if got := n.marks(); got != want {
			return fmt.Errorf("the node has %q; want %q", got, want)
		}
		return nil
	}))
}

// podSpec holds YAML fields to add to a minimal pod.
type podSpec struct{ annotations, spec string }

func (p podSpec) yaml(name, placement string) string {
	return fmt.Sprintf(`metadata: {name: %s, labels: {app: %[1]s}, annotations: {%s}},
  spec: {%s, containers: [{name: c, image: none}], tolerations: [%s], %s}`, name, p.annotations, placement, spotTaint, p.spec)
}

func grace(seconds int) string { return fmt.Sprint("terminationGracePeriodSeconds: ", seconds) }

func (n *testNode) podsPath() string { return "/api/v1/namespaces/" + n.name + "/pods" }

// bind creates a pod on the node, as a binding would.
func (n *testNode) bind(name string, p podSpec) {
	n.t.Helper()
	create(n.t, n.podsPath(), "{%s}", p.yaml(name, "nodeName: "+n.name))
}

// run binds a pod and waits until it is running.
func (n *testNode) run(name string, p podSpec) {
	n.t.Helper()
	n.bind(name, p)
	n.awaitRunning(name, n.name, 1)
}

// deploy creates a controller, whose pods the scheduler places in the node's pool.
func (n *testNode) deploy(resource, name string, replicas int, p podSpec) {
	n.t.Helper()
	count := fmt.Sprintf("replicas: %d,", replicas)
	if resource == "daemonsets" {
		count = ""
	}
	create(n.t, "/apis/apps/v1/namespaces/"+n.name+"/"+resource,
		`{metadata: {name: %s}, spec: {%s selector: {matchLabels: {app: %[1]s}}, template: {%[3]s}}}`,
		name, count, p.yaml(name, "nodeSelector: {pool: "+n.name+"}"))
	n.awaitRunning(name, n.name, replicas)
}

// budget returns once the disruption controller has counted the app's pods.
func (n *testNode) budget(name, app string, minAvailable, healthy int) {
	n.t.Helper()
	path := "/apis/policy/v1/namespaces/" + n.name + "/poddisruptionbudgets"
	create(n.t, path, `{metadata: {name: %s}, spec: {minAvailable: %d, selector: {matchLabels: {app: %s}}}}`, name, minAvailable, app)
	eventually(n.t, "the budget's status", func() bool {
		return get[struct{ Status struct{ CurrentHealthy int } }](n.t, path+"/"+name).Status.CurrentHealthy == healthy
	})
}

func (n *testNode) awaitRunning(app, node string, count int) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("%d running pods of %s on %s", count, app, node), func() bool {
		path := n.podsPath() + "?labelSelector=app=" + app + "&fieldSelector=status.phase=Running,spec.nodeName=" + node
		return len(get[corev1.PodList](n.t, path).Items) == count
	})
}

// wantPods compares the apps of the test's pods that are on the node.
func (n *testNode) wantPods(want ...string) {
	n.t.Helper()
	if got := n.apps(); !slices.Equal(got, want) {
		n.t.Errorf("the node has pods of %q; want %q", got, want)
	}
}

func (n *testNode) apps() (apps []string) {
	for _, pod := range get[corev1.PodList](n.t, n.podsPath()+"?fieldSelector=spec.nodeName="+n.name).Items {
		// One that has ended is about to be removed, unless a controller still has to see it.
		if pod.DeletionTimestamp == nil || pod.Status.Phase != corev1.PodFailed || len(pod.Finalizers) > 0 {
			apps = append(apps, pod.Labels["app"])
		}
	}
	return apps
}

func (n *testNode) agentPods() []corev1.Pod {
	return get[corev1.PodList](n.t, "/api/v1/namespaces/spot-agent/pods?fieldSelector=spec.nodeName="+n.name).Items
}

// agentPod waits for the pod that the shipped DaemonSet puts on the node.
func (n *testNode) agentPod() (pod corev1.Pod) {
	n.t.Helper()
	eventually(n.t, "the DaemonSet's pod on "+n.name, func() bool {
		for _, pod = range n.agentPods() {
			if pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning {
				return true
			}
		}
		return false
	})
	return pod
}
