//go:build vm && kube

package vm

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/test/internal/controlplane"
	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/relay"
)

// nodeName is also where the API server looks for the kubelet, so it has to lead to loopback.
const nodeName = "localhost"

// kubeNode is a guest with a kubelet and containerd. Its control plane runs
// outside, where it is fast and outlives the node's power.
type kubeNode struct {
	*Guest
	cluster *controlplane.Cluster
	// serialPort is the socket behind the guest's end of the relay.
	serialPort string
}

func newKubeNode(t *testing.T) *kubeNode {
	cluster, err := controlplane.Start(t.TempDir(), controlplane.Options{
		Kubelet:        nodeName,
		APIServerFlags: []string{"--enable-admission-plugins=NodeRestriction", "--kubelet-preferred-address-types=Hostname"},
		// On a busy host, the guest's heartbeats are far apart.
		ManagerFlags: []string{"--node-monitor-grace-period=10m"},
		Controllers:  []string{"nodelifecycle", "taint-eviction-controller", "podgc", "garbagecollector", "root-ca-cert-publisher"},
	})
	harness.Must(t, err)
	t.Cleanup(cluster.Stop)
	n := &kubeNode{Guest: &Guest{t: t, image: os.Getenv("VM_IMAGE"), dir: t.TempDir()}, cluster: cluster}
	kubeletPort := n.startRelay()

	n.must(copyDisk(filepath.Join(n.image, "root.img"), n.dir))
	n.must(addFiles(n.dir, nodeFiles(t, cluster)))
	n.machine, err = powerOn(n.image, n.dir, nil, n.qemuFlags()...)
	n.must(err)
	t.Cleanup(func() { n.machine.cut() })
	n.Write("/opt/test/kubelet.kubeconfig", guestKubeconfig(cluster.KubeletToken))
	n.Run(fmt.Sprintf("sh -e /opt/test/node.sh %s %s %d", nodeName, controlplane.ServiceAddress, kubeletPort))
	n.awaitReady()
	return n
}

func (n *kubeNode) qemuFlags() []string {
	return []string{
		"-m", "1536",
		// While the guest computes, its clock counts instructions: one a nanosecond.
		// So the kubelet's 15 s are as much work on a busy host as on an idle one.
		"-icount", "shift=0",
		"-chardev", "socket,id=relay,path=" + n.serialPort, "-device", "virtserialport,chardev=relay,name=relay",
	}
}

func guestKubeconfig(token string) string {
	return controlplane.Kubeconfig(controlplane.ServiceAddress, "/opt/test/apiserver.crt", token)
}

// nodeFiles are what the guest needs in /opt/test to become a node.
func nodeFiles(t *testing.T, cluster *controlplane.Cluster) []string {
	program, image := filepath.Join(t.TempDir(), "relay"), filepath.Join(t.TempDir(), "agent-image.tar")
	_, err := host("env", "CGO_ENABLED=0", "go", "build", "-o", program, "../internal/relay/guest")
	harness.Must(t, err)
	_, err = host("tar", "-C", os.Getenv("SPOT_AGENT_IMAGE"), "-cf", image, "oci-layout", "index.json", "blobs")
	harness.Must(t, err)
	files, _ := filepath.Glob("testdata/kubelet/*")
	packages, _ := filepath.Glob(filepath.Join(os.Getenv("DIST"), "*_amd64.deb"))
	return slices.Concat(files, packages, []string{program, image, os.Getenv("KUBELET"), cluster.CAFile()})
}

// startRelay joins each boot of the guest to the API server, and returns the port that leads to its kubelet.
func (n *kubeNode) startRelay() (kubeletPort int) {
	n.serialPort = filepath.Join(n.dir, "relay")
	serial, err := net.Listen("unix", n.serialPort)
	n.must(err)
	kubelet, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	n.must(err)
	defer kubelet.Close()
	// Each boot listens on a copy of this, so the port stays ours between them.
	socket, err := kubelet.File()
	n.must(err)
	n.t.Cleanup(func() { _, _ = serial.Close(), socket.Close() })
	go func() {
		for {
			line, err := serial.Accept()
			if err != nil {
				return
			}
			if listener, err := net.FileListener(socket); err == nil {
				_ = relay.Serve(line, listener, n.cluster.Address) // It ends with the guest's power.
			}
			_ = line.Close()
		}
	}()
	return kubelet.Addr().(*net.TCPAddr).Port
}

func (n *kubeNode) powerOn() {
	n.t.Helper()
	n.Boot(n.qemuFlags()...)
	n.awaitReady()
}

// awaitReady returns once the kubelet has reported the node ready in this boot.
func (n *kubeNode) awaitReady() {
	n.t.Helper()
	bootID := n.Run("cat /proc/sys/kernel/random/boot_id")
	n.kubectl("wait", "--for=create", "node/"+nodeName, waitFlag)
	n.kubectl("wait", "--for=jsonpath={.status.nodeInfo.bootID}="+bootID, "node/"+nodeName, waitFlag)
	n.kubectl("wait", "--for=condition=Ready", "node/"+nodeName, waitFlag)
}

var waitFlag = "--timeout=" + patience.String()

func (n *kubeNode) kubectl(args ...string) string {
	n.t.Helper()
	output, err := n.cluster.Kubectl(args...)
	n.must(err)
	return strings.TrimSpace(output)
}

// awaitKubectl repeats a command until it prints the text.
func (n *kubeNode) awaitKubectl(text string, args ...string) {
	n.t.Helper()
	n.must(controlplane.Poll(patience, func() error {
		output, err := n.cluster.Kubectl(args...)
		if err == nil && strings.Contains(output, text) {
			return nil
		}
		time.Sleep(time.Second) // Each run of kubectl takes CPU from the guest.
		return errors.Join(err, fmt.Errorf("kubectl %s does not print %q:\n%s", args, text, output))
	}))
}

// marks lists what keeps pods or traffic from the node.
func (n *kubeNode) marks() string {
	n.t.Helper()
	var node corev1.Node
	n.must(n.cluster.Request(http.MethodGet, "/api/v1/nodes/"+nodeName, nil, &node))
	var marks []string
	for _, taint := range node.Spec.Taints {
		marks = append(marks, taint.Key)
	}
	if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; excluded {
		marks = append(marks, "excluded")
	}
	slices.Sort(marks)
	return strings.Join(marks, " ")
}
