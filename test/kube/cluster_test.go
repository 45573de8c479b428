//go:build kube

package kube

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"spot-agent/test/internal/controlplane"
	"spot-agent/test/internal/harness"
)

// cluster is shared by all tests, each of which has its own nodes and namespace.
var cluster *controlplane.Cluster

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "spot-kube-")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w (the cluster's logs are in %s)", err, dir)
		} else {
			err = os.RemoveAll(dir)
		}
	}()
	if err := unpackImage(os.Getenv("SPOT_AGENT_IMAGE"), filepath.Join(dir, "rootfs")); err != nil {
		return fmt.Errorf("unpack $SPOT_AGENT_IMAGE, which `make test-kube` builds: %w", err)
	}
	policy := filepath.Join(dir, "audit.yaml")
	if err := os.WriteFile(policy, []byte(auditPolicy), 0o600); err != nil {
		return err
	}
	cluster, err = controlplane.Start(dir, controlplane.Options{APIServerFlags: []string{
		// No node controller runs to lift the taint that this plug-in puts on new nodes.
		"--disable-admission-plugins=TaintNodesByCondition",
		"--audit-policy-file=" + policy, "--audit-log-path=" + filepath.Join(dir, "audit.log"),
	}})
	if err != nil {
		return err
	}
	defer cluster.Stop()
	if _, err := cluster.Kubectl("apply", "-k", manifests); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go reportPods(ctx)
	if m.Run() != 0 {
		return errors.New("tests failed")
	}
	return nil
}

// poll returns nil once check does, or check's last error when patience runs out.
func poll(check func() error) error { return controlplane.Poll(harness.Patience, check) }
