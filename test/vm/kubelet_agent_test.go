//go:build vm && kube

package vm

import (
	"os"
	"path/filepath"

	"spot-agent/test/internal/harness"
)

const manifests = "../../packaging/kubernetes"

// overlay changes only what is not the same in any two clusters, and the metadata server's address.
const overlay = `
resources: [shipped]
images: [{name: spot-agent, newName: registry.test/spot-agent, newTag: v1}]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: spot-agent, namespace: spot-agent}
      spec: {template: {spec: {containers: [{name: spot-agent, env: [{name: GCE_METADATA_HOST, value: "127.0.0.1:8169"}]}]}}}
`

// applyManifests installs the DaemonSet with the given config, or the shipped one if that is empty.
func (n *kubeNode) applyManifests(config string) {
	n.t.Helper()
	dir := n.t.TempDir()
	n.must(os.CopyFS(filepath.Join(dir, "shipped"), os.DirFS(manifests)))
	n.must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(overlay), 0o644))
	if config != "" {
		n.must(os.WriteFile(filepath.Join(dir, "shipped/config.yaml"), []byte(config), 0o644))
	}
	n.kubectl("apply", "-k", dir)
	// The kubelet updates a pod's ConfigMap once a minute, and whenever the pod changes.
	n.kubectl("annotate", "--overwrite", "--namespace=spot-agent", "pods", "--all", "case="+n.t.Name())
	n.awaitAgentLog("watching for preemption")
}

func (n *kubeNode) awaitAgentLog(text string) {
	n.t.Helper()
	n.awaitKubectl(text, "logs", "--namespace=spot-agent", "daemonset/spot-agent")
}

// inAgentPod runs one of the agent's commands, through the API server and the kubelet.
func (n *kubeNode) inAgentPod(args ...string) string {
	n.t.Helper()
	return n.kubectl(append([]string{"exec", "--namespace=spot-agent", "daemonset/spot-agent", "--", "spot-agent"}, args...)...)
}

// installService puts the package in the DaemonSet's place, with the given config,
// or the packaged one if that is empty. The kubelet starts after the agent, as at a
// first boot, and so finds logind's limit already raised.
func (n *kubeNode) installService(config string) {
	n.t.Helper()
	n.kubectl("delete", "--ignore-not-found", "--cascade=foreground", "--namespace=spot-agent", "daemonset/spot-agent", waitFlag)
	n.kubectl("apply", "-f", manifests+"/namespace.yaml", "-f", manifests+"/rbac.yaml")
	n.Run("systemctl stop kubelet; rm -f /etc/systemd/logind.conf.d/99-kubelet.conf; dpkg --purge spot-agent; dpkg --install /opt/test/spot-agent_*.deb")
	if config != "" {
		n.Write("/etc/spot-agent/kubeconfig", guestKubeconfig(n.kubectl("create", "token", "--namespace=spot-agent", "spot-agent")))
		n.Write("/etc/spot-agent/config.yaml", config)
		n.Run("systemctl restart spot-agent")
	}
	awaitProtection(n.Guest)
	awaitLimit(n.Guest, "30")
	n.Run("systemctl start kubelet")
	n.Await("systemd-inhibit --list | grep -q ^kubelet")
	harness.WantText(n.t, n.Run("systemd-inhibit --list --mode=delay"), "\nkubelet ", "\nspot-agent ")
	n.Run("test ! -e /etc/systemd/logind.conf.d/99-kubelet.conf")
}
