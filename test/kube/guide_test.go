//go:build kube

package kube

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"spot-agent/test/internal/guide"
	"spot-agent/test/internal/harness"
)

// inAgentPod matches the commands that only a kubelet could run.
var inAgentPod = regexp.MustCompile(`^(kubectl -n \S+) exec (-it )?(\S+) -- spot-agent (.*)$`)

// It is not parallel, as it installs the agent anew.
func TestGuideEmptiesANode(t *testing.T) {
	page := guide.Read(t, "gke-node")
	// The guide's Job takes any Spot node.
	kubectl(t, "delete", "nodes", "--all")
	defer kubectl(t, "apply", "-k", manifests)
	r := newReader(newSpotNode(t))

	for _, step := range page.Steps {
		if step.Path != "" {
			harness.Must(t, os.WriteFile(filepath.Join(r.dir, step.Path), []byte(step.Content), 0o644))
		} else if output := r.run(step.Command); step.Missing(output) != "" {
			t.Errorf("the guide shows %q, but %s prints:\n%s", step.Missing(output), step.Command, output)
		}
	}

	// What the page does not show: that the reader's own files were the ones in force.
	daemonSet := get[appsv1.DaemonSet](t, "/apis/apps/v1/namespaces/spot-agent/daemonsets/spot-agent")
	harness.WantText(t, strings.Join(page.Excerpts, ""), "crane push dist/image "+daemonSet.Spec.Template.Spec.Containers[0].Image+"\n")
	r.shell(`kubectl -n spot-agent get configmap spot-agent -o jsonpath='{.data.config\.yaml}' | cmp - my-cluster/config.yaml`)
	r.shell("test -s dist/image/index.json")
	r.node.wantMarks(inService)
}

// reader follows the guide in a copy of the manifests, on a cluster with one node.
type reader struct {
	t    *testing.T
	dir  string
	node *testNode
	// vm is nil until the first command in the agent's pod.
	vm *vm
}

func newReader(node *testNode) *reader {
	r := &reader{t: node.t, dir: node.t.TempDir(), node: node}
	harness.Must(r.t, os.CopyFS(filepath.Join(r.dir, "packaging/kubernetes"), os.DirFS(manifests)))
	harness.Must(r.t, os.Symlink(filepath.Join(harness.Root(), "bin"), filepath.Join(r.dir, "bin")))
	harness.Must(r.t, os.WriteFile(filepath.Join(r.dir, "variables"), nil, 0o644))
	return r
}

func (r *reader) run(command string) string {
	r.t.Helper()
	if targets, isMake := strings.CutPrefix(command, "make "); isMake {
		return r.make(strings.Fields(targets))
	}
	if match := inAgentPod.FindStringSubmatch(command); match != nil {
		r.shell(match[1] + " get " + match[3])
		return r.exec(strings.Fields(match[4]), match[2] != "")
	}
	return r.shell(command)
}

// make leaves alone the binaries that other suites are using, and packs only this machine's.
func (r *reader) make(targets []string) string {
	r.t.Helper()
	return r.output(exec.Command("make", append(targets, "-C", harness.Root(), "--assume-old=build", "--assume-old=bin/"+runtime.GOARCH+"/spot-agent",
		"IMAGE_ARCHES="+runtime.GOARCH, "IMAGE_DIR="+filepath.Join(r.dir, "dist/image"))...))
}

// shell keeps the variables that a command sets for those after it.
func (r *reader) shell(command string) string {
	r.t.Helper()
	cmd := cluster.Command("sh", "-eac", ". ./variables\n"+command+"\nexport -p >variables")
	cmd.Dir, cmd.Env = r.dir, append(cmd.Env, "PATH="+os.Getenv("PATH"))
	return r.output(cmd)
}

func (r *reader) output(cmd *exec.Cmd) string {
	r.t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// exec stands in for kubectl exec. At a terminal, the reader answers yes.
func (r *reader) exec(args []string, terminal bool) string {
	r.t.Helper()
	if r.vm == nil {
		r.vm = r.node.boot("")
		r.vm.start()
	}
	cmd := r.vm.container(args...)
	if terminal {
		cmd.Stdin = strings.NewReader("y\n")
	}
	p := r.vm.launch(cmd)
	if code := p.wait(); code != 0 {
		r.t.Fatalf("spot-agent %s: exit status %d", args, code)
	}
	return p.output()
}
