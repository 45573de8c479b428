//go:build kube

package kube

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

func TestDaemonSetCoversSpotNodesOnly(t *testing.T) {
	t.Parallel()
	standard := newNode(t, "cloud.google.com/gke-provisioning: standard", "")
	newNode(t, "cloud.google.com/gke-provisioning: spot", "").agentPod()
	pod := newNode(t, spotLabel, spotTaint+", {key: nvidia.com/gpu, value: present, effect: NoSchedule}").agentPod()
	if pod.Spec.PriorityClassName != "system-node-critical" || !pod.Spec.HostNetwork {
		t.Errorf("priority class %q, host network %v", pod.Spec.PriorityClassName, pod.Spec.HostNetwork)
	}
	if len(standard.agentPods()) > 0 {
		t.Error("a standard node has an agent")
	}
}

func TestTokenReachesOnlyItsOwnNode(t *testing.T) {
	t.Parallel()
	v, other := newSpotNode(t).boot(""), newSpotNode(t)
	other.run("web", podSpec{})
	for command, refusal := range map[string]string{
		"cordon " + other.name:                      "only its own node",
		"delete pod web --namespace " + other.name:  "only its own node",
		"delete node " + v.name:                     "forbidden",
		"get secrets --namespace spot-agent":        "forbidden",
		"run x --image none --namespace spot-agent": "forbidden",
	} {
		output, _ := cluster.Kubectl(append(strings.Fields(command), "--kubeconfig="+v.file("kubeconfig"))...)
		harness.WantText(t, output, refusal)
	}
	other.wantMarks(inService)
	other.wantPods("web")
}

func TestIdleAgentLeavesTheAPIServerAlone(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot("")
	link := newLink(v)
	v.start()
	eventually(t, "the look for old marks", func() bool { return len(v.requests(anyRequest)) > 0 })
	eventually(t, "the connection to close", func() bool { return link.open.Load() == 0 })
	time.Sleep(5 * time.Second)
	if requests := v.requests(anyRequest); len(requests) != 1 || requests[0].Verb != "get" || link.open.Load() != 0 {
		t.Errorf("%d connections, and requests %+v", link.open.Load(), requests)
	}
}

// It is not parallel, as it replaces every node's agent pod.
func TestRolloutDrainsNothing(t *testing.T) {
	v := newSpotNode(t).boot("")
	v.run("web", podSpec{})
	agent := v.start()
	kubectl(t, "rollout", "restart", "--namespace=spot-agent", "daemonset/spot-agent")
	eventually(t, "the new pod", func() bool { return v.agentPod().UID != v.pod.UID })
	agent.signal(syscall.SIGTERM)
	if code := agent.wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
	v.adoptPod()
	agent = v.startOnce()
	v.wantMarks(inService)
	v.wantPods("web")

	v.metadata.Preempt()
	harness.WantText(t, agent.wantResult(event.OK), "1 of 1 pods gone")
}

// It is not parallel, as the ConfigMap is everyone's.
func TestConfigMapUpdateReloads(t *testing.T) {
	v := newSpotNode(t).boot("")
	agent := v.startOnce()
	generation := func() int {
		return get[struct{ Metadata struct{ Generation int } }](t, "/apis/apps/v1/namespaces/spot-agent/daemonsets/spot-agent").Metadata.Generation
	}
	before := generation()
	edited := t.TempDir()
	harness.Must(t, os.CopyFS(edited, os.DirFS(manifests)))
	defer kubectl(t, "apply", "-k", manifests)
	update := func(config string) {
		harness.Must(t, os.WriteFile(filepath.Join(edited, "config.yaml"), []byte(config), 0o644))
		kubectl(t, "apply", "-k", edited)
		v.syncConfigMap()
	}

	update("handlers: [{name: node, type: kubernets}]")
	agent.awaitLog("kubernets")
	update("handlers: [{name: renamed, type: kubernetes}]")
	agent.awaitLog("reloaded")
	v.metadata.Preempt()
	if report := agent.report(); report.Summary() != "renamed=ok" {
		t.Errorf("results: %s", report.Summary())
	}
	if generation() != before {
		t.Error("the update rolled the DaemonSet")
	}
}

// onHost runs the binary as the systemd service does: in no pod, with a kubeconfig.
func (v *vm) onHost(kubeconfig string, args ...string) *process {
	v.write("host.yaml", fmt.Sprintf(`
notice: 120s
state_dir: %s
runtime_dir: %s
handlers: [{name: node, type: kubernetes, node: %s, kubeconfig: %s, resume: "echo >%s"}]
`, v.file("host/state"), v.file("host/run"), v.name, kubeconfig, v.file("resumed")))
	cmd := exec.Command(cluster.Path("rootfs/usr/bin/spot-agent"), append(args, "--config", v.file("host.yaml"))...)
	// This machine's own logind is none of the test's business.
	cmd.Env = []string{"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + v.file("no-bus")}
	return v.launch(cmd)
}

func TestOnTheHostWithAKubeconfig(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot("")
	v.run("web", podSpec{})
	// As docs/reference/kubernetes.md has it, the token is bound to no pod.
	v.write("host-kubeconfig", cluster.Kubeconfig(strings.TrimSpace(kubectl(t, "create", "token", "spot-agent", "--namespace=spot-agent"))))
	agent := v.watching(v.onHost(v.file("host-kubeconfig"), "run", "--once", "--json"))
	v.metadata.Preempt()
	harness.WantText(t, agent.wantResult(event.OK), "1 of 1 pods gone")
	v.wantMarks(goingDown)

	// A resume command comes after the handler's own, not in its place.
	v.metadata.Spare()
	v.onHost(v.file("host-kubeconfig"), "run")
	eventually(t, "the resume command", func() bool { _, err := os.Stat(v.file("resumed")); return err == nil })
	v.wantMarks(inService)
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot("")
	v.run("web", podSpec{})
	v.start()
	output, code := v.exec("doctor")
	harness.WantText(t, output, "has every permission", "node "+v.name+" can be tainted")
	if code != 0 || strings.Contains(output, "systemd") {
		t.Errorf("exit status %d:\n%s", code, output)
	}
	v.wantMarks(inService)
	if slices.ContainsFunc(v.requests(anyRequest), audited.evicts) {
		t.Error("doctor evicted a pod")
	}

	v.write("powerless", cluster.Kubeconfig(strings.TrimSpace(kubectl(t, "create", "token", "default", "--namespace="+v.name))))
	doctor := v.onHost(v.file("powerless"), "doctor")
	if doctor.wait() != 1 {
		t.Error("doctor passed an account with no rights")
	}
	harness.WantText(t, doctor.output(), "patch nodes", "create pods/eviction", "patch pods/status", "create events in namespace default", "rbac.yaml")

	misnamed := v.container("doctor")
	misnamed.Env = append(misnamed.Env, "NODE_NAME=elsewhere")
	doctor = v.launch(misnamed)
	doctor.wait()
	harness.WantText(t, doctor.output(), `nodes "elsewhere" not found`)
}

func TestRehearsalWarnsEvictsAndPutsTheNodeBack(t *testing.T) {
	t.Parallel()
	v := newSpotNode(t).boot(longNotice)
	v.run("web", podSpec{})
	v.start()

	output, code := v.exec("rehearse")
	harness.WantText(t, output, "really evicts", v.name)
	if v.wantPods("web"); code == 0 {
		t.Errorf("a rehearsal that nobody agreed to succeeded:\n%s", output)
	}

	output, code = v.exec("rehearse", "--yes")
	if v.wantPods(); code != 0 {
		t.Errorf("exit status %d:\n%s", code, output)
	}
	harness.WantText(t, output, "really evicts", "1 of 1 pods gone")
	v.wantMarks(inService)
	harness.WantText(t, kubectl(t, "describe", "node", v.name), "NodeGoingDownRehearsal")
}
