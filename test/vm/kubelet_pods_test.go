//go:build vm && kube

package vm

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"spot-agent/test/internal/controlplane"
)

const (
	podsPath = "/api/v1/namespaces/default/pods"
	// podsLog is where the workloads note what happens to them, after the guest's uptime.
	podsLog = "/data/pods.log"
)

// startWorkloads clears away the last case, and returns once every app of workloads.yml runs.
func (n *kubeNode) startWorkloads() {
	n.t.Helper()
	n.kubectl("delete", "pods", "--field-selector=status.phase=Failed", "--wait=false")
	// A Job doubles its pause before each replacement, so each case has new ones.
	n.kubectl("delete", "jobs", "--all", "--cascade=orphan")
	n.kubectl("delete", "pods", "--selector=job-name", "--grace-period=1", waitFlag)
	n.kubectl("apply", "-f", "testdata/kubelet/workloads.yml")
	n.awaitRunning("naive", "proxy", "slow", "stuck", "train")
	n.Run(": >" + podsLog)
}

func (n *kubeNode) pods() []corev1.Pod {
	n.t.Helper()
	var list corev1.PodList
	n.must(n.cluster.Request(http.MethodGet, podsPath, nil, &list))
	return list.Items
}

// appsIn names the apps of the pods in this phase that are not being deleted.
func (n *kubeNode) appsIn(phase corev1.PodPhase) string {
	n.t.Helper()
	var apps []string
	for _, pod := range n.pods() {
		if pod.Status.Phase == phase && pod.DeletionTimestamp == nil {
			apps = append(apps, pod.Labels["app"])
		}
	}
	slices.Sort(apps)
	return strings.Join(apps, " ")
}

// awaitRunning returns once each of these apps, and no other, has one pod whose program is up.
func (n *kubeNode) awaitRunning(apps ...string) {
	n.t.Helper()
	n.must(controlplane.Poll(patience, func() error {
		if running := n.appsIn(corev1.PodRunning); running != strings.Join(apps, " ") {
			return fmt.Errorf("pods of %q are running; want %q", running, apps)
		}
		return nil
	}))
	// The API may still show the last boot's pods, and a program that has yet to set its trap would not hear SIGTERM.
	n.Await(fmt.Sprintf("[ $(pgrep -cxf 'sleep inf') = %d ]", len(apps)))
}

// awaitReplacement returns once the app has a pod that waits for a node.
func (n *kubeNode) awaitReplacement(app string) {
	n.t.Helper()
	n.awaitKubectl("pod/"+app, "get", "pods", "--output=name", "--field-selector=spec.nodeName=")
}

// awaitAsked returns once the ordinary pods have had their SIGTERM.
func (n *kubeNode) awaitAsked() {
	n.t.Helper()
	n.Await("[ $(grep -cE '(naive|slow|stuck|train) asked' " + podsLog + ") -ge 4 ]")
}

// failures is how many of a Job's pods count against its backoffLimit.
func (n *kubeNode) failures(name string) int {
	n.t.Helper()
	var job batchv1.Job
	n.must(n.cluster.Request(http.MethodGet, "/apis/batch/v1/namespaces/default/jobs/"+name, nil, &job))
	return int(job.Status.Failed) + len(job.Status.UncountedTerminatedPods.Failed)
}

// followPods watches the API server from now on. The function that it returns ends
// that, and gives the lines "APP ended" and "APP replaced" in the order in which they came true.
func (n *kubeNode) followPods() (story func() string) {
	n.t.Helper()
	old, ended := map[types.UID]bool{}, map[types.UID]bool{}
	for _, pod := range n.pods() {
		old[pod.UID], ended[pod.UID] = true, pod.Status.Phase != corev1.PodRunning
	}
	// With no version, the server would ask etcd how fresh its cache is, which this etcd cannot say.
	watch, err := n.cluster.Open(n.t.Context(), http.MethodGet, podsPath+"?watch=true&resourceVersion=0", nil)
	n.must(err)
	var lines strings.Builder
	var watching sync.WaitGroup
	watching.Go(func() {
		for stream := json.NewDecoder(watch); ; {
			var change struct {
				Type   string
				Object corev1.Pod
			}
			if stream.Decode(&change) != nil {
				return
			}
			switch pod := change.Object; {
			case !old[pod.UID] && change.Type == "ADDED":
				fmt.Fprintln(&lines, pod.Labels["app"], "replaced")
			case old[pod.UID] && !ended[pod.UID] && pod.Status.Phase == corev1.PodFailed:
				ended[pod.UID] = true
				fmt.Fprintln(&lines, pod.Labels["app"], "ended")
			}
		}
	})
	return func() string {
		_ = watch.Close()
		watching.Wait()
		return lines.String()
	}
}

// podNotes is the content of podsLog.
type podNotes string

// each yields the uptime and the text of each note, such as "slow asked".
func (notes podNotes) each(yield func(uptime float64, note string) bool) {
	for line := range strings.Lines(string(notes)) {
		var uptime float64
		var app, what string
		if _, err := fmt.Sscan(line, &uptime, &app, &what); err == nil && !yield(uptime, app+" "+what) {
			return
		}
	}
}

// story has the notes without their times, and without the one for each second.
func (notes podNotes) story() string {
	var lines []string
	for _, note := range notes.each {
		if !strings.HasSuffix(note, " saving") {
			lines = append(lines, note)
		}
	}
	return strings.Join(lines, "\n")
}

// grace is for how many seconds of the guest's clock an app was alive after its first SIGTERM.
func (notes podNotes) grace(app string) float64 {
	var asked, last float64
	for uptime, note := range notes.each {
		if note == app+" asked" && asked == 0 {
			asked = uptime
		} else if note == app+" saving" {
			last = uptime
		}
	}
	return last - asked
}
