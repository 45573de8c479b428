package builtin

import (
	"os"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
)

// test/kube runs the handler against a cluster. Here, no cluster is in reach.
func decodeKubernetes(t *testing.T, keys string) (*plugin.Spec, strictyaml.Problems) {
	t.Helper()
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	var d strictyaml.Decoder
	spec := new(plugin.Loader).Decode(&d, d.Parse("/etc/config.yaml", []byte("{name: node, type: kubernetes, "+keys+"}")))
	return spec, d.Problems()
}

func TestKubernetesNodeName(t *testing.T) {
	t.Setenv("POD_NAME", "")
	hostname, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ keys, variable, want string }{
		{"node: Given", "from-env", "given"},
		{"", "from-env", "from-env"},
		{"", "", strings.ToLower(hostname)},
	} {
		t.Setenv("NODE_NAME", c.variable)
		spec, problems := decodeKubernetes(t, c.keys)
		if got := spec.Description; len(problems) > 0 || got != "taint node "+c.want+" and evict its pods" {
			t.Errorf("%+v: %q, %v", c, got, problems)
		}
	}
	for _, name := range []string{"$(NODE_NAME)", "a,spec.nodeName=b", "../pods"} {
		if _, problems := decodeKubernetes(t, "node: '"+name+"'"); !strings.Contains(problems.Error(), "cannot be a node's name") {
			t.Errorf("node %q: %v", name, problems)
		}
	}
}

func TestKubernetesPodEmptiesOnlyItsOwnNode(t *testing.T) {
	t.Setenv("POD_NAME", "spot-agent-x2k")
	t.Setenv("NODE_NAME", "mine")
	if _, problems := decodeKubernetes(t, "node: mine"); len(problems) > 0 {
		t.Errorf("its own node: %v", problems)
	}
	if _, problems := decodeKubernetes(t, "node: other"); !strings.Contains(problems.Error(), "this pod is on node mine") {
		t.Errorf("another node: %v", problems)
	}
}

func TestKubernetesOutsideACluster(t *testing.T) {
	for _, c := range []struct {
		keys   string
		result event.Result
		status finding.Status
	}{
		{"", event.Failed, finding.Fail},
		{"optional: true", event.Skipped, finding.Pass},
		{"optional: true, kubeconfig: " + t.TempDir() + "/absent", event.Skipped, finding.Pass},
		{"optional: true, kubeconfig: " + t.TempDir(), event.Failed, finding.Fail},
	} {
		spec, _ := decodeKubernetes(t, c.keys)
		if outcome := spec.Run(t.Context(), &turns.Turn{Log: logrus.New()}, nil); outcome.Result != c.result {
			t.Errorf("%q: %+v; want %s", c.keys, outcome, c.result)
		}
		if findings := spec.Diagnose(t.Context(), plugin.Host{}); len(findings) != 1 || findings[0].Status != c.status {
			t.Errorf("%q: %+v; want %s", c.keys, findings, c.status)
		}
	}
}
