//go:build kube

package kube

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"spot-agent/event"
	"spot-agent/internal/simulator"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

// vm is the machine under a node: a metadata server, a boot, host paths, and a
// stand-in for the container runtime. It takes the command, environment and
// mounts from the pod that the shipped DaemonSet made, and the credentials from
// a token bound to that pod.
type vm struct {
	*testNode
	dir             string
	metadata        *simulator.Server
	metadataAddress string
	// apiServer is where the container finds the API server.
	apiServer string
	pod       corev1.Pod
}

// boot prepares the node's VM. Without a config, the shipped ConfigMap's is used.
func (n *testNode) boot(config string) *vm {
	n.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(n.t, err)
	v := &vm{testNode: n, dir: n.t.TempDir(), metadata: simulator.New(), metadataAddress: listener.Addr().String(), apiServer: cluster.Address}
	go v.metadata.Serve(listener) //nolint:errcheck // ends with Close
	n.t.Cleanup(func() { _ = v.metadata.Close() })
	v.write("boot_id", rand.Text()+"\n")
	if config == "" {
		v.syncConfigMap()
	} else {
		v.project(map[string]string{"config.yaml": config})
	}
	v.adoptPod()
	return v
}

// reboot is a new boot, with or without the old disk. No agent may be running.
func (v *vm) reboot(keepDisk bool) {
	v.metadata.Spare()
	v.write("boot_id", rand.Text()+"\n")
	harness.Must(v.t, os.RemoveAll(v.file("host/run")))
	if !keepDisk {
		harness.Must(v.t, os.RemoveAll(v.file("host")))
	}
}

func (v *vm) file(name string) string { return filepath.Join(v.dir, name) }

func (v *vm) write(name, content string) {
	v.t.Helper()
	harness.Must(v.t, os.MkdirAll(filepath.Dir(v.file(name)), 0o755))
	harness.Must(v.t, os.WriteFile(v.file(name), []byte(content), 0o644))
}

// adoptPod takes the node's current agent pod, and issues its token.
func (v *vm) adoptPod() {
	v.t.Helper()
	v.pod = v.agentPod()
	var issued struct{ Status struct{ Token string } }
	harness.Must(v.t, request(http.MethodPost, "/api/v1/namespaces/"+v.pod.Namespace+"/serviceaccounts/"+v.pod.Spec.ServiceAccountName+"/token",
		fmt.Sprintf(`{spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: %s}}}`, v.pod.Name), &issued))
	ca, err := os.ReadFile(cluster.CAFile())
	harness.Must(v.t, err)
	v.write("secrets/token", issued.Status.Token)
	v.write("secrets/ca.crt", string(ca))
	v.write("kubeconfig", cluster.Kubeconfig(issued.Status.Token))
}

func (v *vm) syncConfigMap() {
	v.project(get[corev1.ConfigMap](v.t, "/api/v1/namespaces/spot-agent/configmaps/spot-agent").Data)
}

// project updates the ConfigMap's volume as the kubelet does: the files go in a
// new folder, and one rename of the link ..data swaps them all.
func (v *vm) project(files map[string]string) {
	v.t.Helper()
	version := ".." + rand.Text()
	for name, content := range files {
		v.write(filepath.Join("config", version, name), content)
	}
	harness.Must(v.t, os.Chmod(v.file("config"), 0o777))
	old, _ := os.Readlink(v.file("config/..data"))
	harness.Must(v.t, os.Symlink(version, v.file("config/..data_tmp")))
	harness.Must(v.t, os.Rename(v.file("config/..data_tmp"), v.file("config/..data")))
	for name := range files {
		top, _, _ := strings.Cut(name, "/")
		if err := os.Symlink("..data/"+top, v.file("config/"+top)); !errors.Is(err, os.ErrExist) {
			harness.Must(v.t, err)
		}
	}
	if old != "" {
		harness.Must(v.t, os.RemoveAll(v.file("config/"+old)))
	}
}

// container runs the image's entry point with a read-only root and no capabilities.
func (v *vm) container(args ...string) *exec.Cmd {
	v.t.Helper()
	spec := v.pod.Spec.Containers[0]
	sandbox := []string{
		"--unshare-pid", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL", "--info-fd", "3",
		"--ro-bind", cluster.Path("rootfs/usr"), "/usr", "--ro-bind", cluster.Path("rootfs/etc/ssl"), "/etc/ssl",
		"--proc", "/proc", "--dev", "/dev", "--ro-bind", v.file("boot_id"), "/proc/sys/kernel/random/boot_id",
	}
	for _, mount := range spec.VolumeMounts {
		how := "--bind"
		if mount.ReadOnly {
			how = "--ro-bind"
		}
		sandbox = append(sandbox, how, v.volume(mount.Name), mount.MountPath)
	}
	sandbox = append(append(sandbox, "--remount-ro", "/", "--chdir", "/", "--"), image.Config.Entrypoint...)
	cmd := exec.Command("bwrap", append(sandbox, args...)...)

	host, port, _ := net.SplitHostPort(v.apiServer)
	cmd.Env = append([]string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}, image.Config.Env...)
	fields := map[string]string{"spec.nodeName": v.pod.Spec.NodeName, "metadata.name": v.pod.Name, "metadata.namespace": v.pod.Namespace}
	for _, variable := range spec.Env {
		if variable.ValueFrom != nil {
			variable.Value = fields[variable.ValueFrom.FieldRef.FieldPath]
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	return cmd
}

func (v *vm) volume(name string) string {
	for _, volume := range v.pod.Spec.Volumes {
		switch {
		case volume.Name != name:
		case volume.ConfigMap != nil:
			return v.file("config")
		case volume.Projected != nil:
			return v.file("secrets")
		case volume.HostPath != nil:
			path := v.file("host" + volume.HostPath.Path)
			harness.Must(v.t, os.MkdirAll(path, 0o755))
			return path
		}
	}
	v.t.Fatalf("the stand-in cannot mount volume %s", name)
	return ""
}

// process is a run of the agent's binary.
type process struct {
	t              *testing.T
	pid            int // of the agent, not of its sandbox
	stdout, stderr string
	exited         chan struct{}
	exitCode       int
}

// launch is the only place that starts the agent, so none can miss the simulator's address.
func (v *vm) launch(cmd *exec.Cmd) *process {
	v.t.Helper()
	cmd.Env = append(cmd.Env, "GCE_METADATA_HOST="+v.metadataAddress)
	var files [3]*os.File
	for i := range files {
		file, err := os.CreateTemp(v.dir, "output")
		harness.Must(v.t, err)
		defer file.Close()
		files[i] = file
	}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = files[0], files[1], files[2:]
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Must(v.t, cmd.Start())
	p := &process{t: v.t, pid: cmd.Process.Pid, stdout: files[0].Name(), stderr: files[1].Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		p.exitCode = cmd.ProcessState.ExitCode()
		close(p.exited)
	}()
	v.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.exited
		if v.t.Failed() {
			v.t.Logf("output of the agent:\n%s", p.output())
		}
	})
	if cmd.Args[0] == "bwrap" {
		var info struct {
			Child int `json:"child-pid"`
		}
		harness.Must(v.t, poll(func() error { return readJSON(files[2].Name(), &info) }))
		p.pid = info.Child
	}
	return p
}

// start runs the pod's container, with extra arguments, until it watches for a notice.
func (v *vm) start(extra ...string) *process {
	v.t.Helper()
	return v.watching(v.launch(v.container(append(v.pod.Spec.Containers[0].Args, extra...)...)))
}

// startOnce starts an agent that prints its first event's results and exits.
func (v *vm) startOnce() *process { return v.start("--once", "--json") }

func (v *vm) watching(p *process) *process {
	v.t.Helper()
	eventually(v.t, "the agent's long poll", func() bool {
		if !p.running() {
			v.t.Fatal("the agent has exited")
		}
		_, waiting := v.metadata.Requests(gce.Preempted)
		return waiting > 0
	})
	return p
}

// exec is like kubectl exec in the agent's container.
func (v *vm) exec(args ...string) (output string, exitCode int) {
	p := v.launch(v.container(args...))
	exitCode = p.wait()
	return p.output(), exitCode
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) wait() (exitCode int) {
	p.t.Helper()
	eventually(p.t, "the agent to exit", func() bool { return !p.running() })
	return p.exitCode
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	if !p.running() {
		p.t.Fatal("the agent has exited")
	}
	harness.Must(p.t, syscall.Kill(p.pid, signal))
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	p.wait()
}

func (p *process) output() string {
	stdout, _ := os.ReadFile(p.stdout)
	stderr, _ := os.ReadFile(p.stderr)
	return string(stdout) + string(stderr)
}

func (p *process) awaitLog(text string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(p.output(), text) })
}

// report waits for an agent from startOnce.
func (p *process) report() (report event.Report) {
	p.t.Helper()
	p.wait()
	harness.Must(p.t, readJSON(p.stdout, &report))
	return report
}

// wantResult checks the handler named node, and returns its text.
func (p *process) wantResult(want event.Result) string {
	p.t.Helper()
	report := p.report()
	handler := report.Handler("node")
	if handler == nil || handler.Result != want {
		text, _ := json.Marshal(report)
		p.t.Fatalf("want result %s in %s", want, text)
	}
	return handler.Error + handler.Detail
}
