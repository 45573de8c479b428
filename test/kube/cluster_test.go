//go:build kube

package kube

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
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
	"time"

	"k8s.io/client-go/rest"
)

// patience bounds each wait. Only a failing test meets it.
const patience = 90 * time.Second

// cluster is shared by all tests, each of which has its own nodes and namespace.
var cluster *controlPlane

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
	cluster = &controlPlane{dir: dir, running: map[string]*exec.Cmd{}}
	defer func() {
		for name := range cluster.running {
			cluster.kill(name)
		}
		if err != nil {
			err = fmt.Errorf("%w (the cluster's logs are in %s)", err, dir)
		} else {
			err = os.RemoveAll(dir)
		}
	}()
	if err := unpackImage(os.Getenv("SPOT_AGENT_IMAGE"), cluster.path("rootfs")); err != nil {
		return fmt.Errorf("unpack $SPOT_AGENT_IMAGE, which `make test-kube` builds: %w", err)
	}
	if err := cluster.start(); err != nil {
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

type controlPlane struct {
	dir       string
	address   string // of the API server
	etcdURL   string
	admin     *http.Client
	running   map[string]*exec.Cmd
	adminAuth string
}

func (c *controlPlane) path(name string) string { return filepath.Join(c.dir, name) }
func (c *controlPlane) caFile() string          { return c.path("certs/apiserver.crt") }

// Like GKE, the cluster admits critical pods only where a quota covers them.
const admissionConfig = `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
`

func (c *controlPlane) start() error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	c.address, c.etcdURL, c.adminAuth = addresses[0], "http://"+addresses[1], rand.Text()
	signingKey, err := newKeyPEM()
	if err != nil {
		return err
	}
	for name, content := range map[string]string{
		"signing.key":    signingKey,
		"tokens.csv":     c.adminAuth + ",admin,admin,system:masters\n",
		"admission.yaml": admissionConfig,
		"audit.yaml":     auditPolicy,
		"kubeconfig":     c.kubeconfig(c.adminAuth),
	} {
		if err := os.WriteFile(c.path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}

	peerURL := "http://" + addresses[2]
	err = c.run("etcd", "--data-dir="+c.path("etcd"),
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	if err := c.startAPIServer(); err != nil {
		return err
	}
	if _, err := c.kubectl("apply", "-k", manifests); err != nil {
		return err
	}
	client := []string{"--kubeconfig=" + c.path("kubeconfig"), "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400"}
	return errors.Join(
		c.run("kube-scheduler", client...),
		c.run("kube-controller-manager", append(client,
			"--controllers=deployment,replicaset,daemonset,statefulset,job,disruption,serviceaccount,resourcequota")...))
}

// startAPIServer returns once the server is ready.
func (c *controlPlane) startAPIServer() error {
	host, port, _ := net.SplitHostPort(c.address)
	err := c.run("kube-apiserver", "--etcd-servers="+c.etcdURL,
		"--bind-address="+host, "--advertise-address="+host, "--secure-port="+port, "--cert-dir="+c.path("certs"),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.1.0.0/24",
		"--authorization-mode=RBAC", "--token-auth-file="+c.path("tokens.csv"),
		"--service-account-issuer=https://"+c.address,
		"--service-account-key-file="+c.path("signing.key"), "--service-account-signing-key-file="+c.path("signing.key"),
		"--admission-control-config-file="+c.path("admission.yaml"),
		// No node controller runs to lift the taint that this plug-in puts on new nodes.
		"--disable-admission-plugins=TaintNodesByCondition",
		"--audit-policy-file="+c.path("audit.yaml"), "--audit-log-path="+c.path("audit.log"))
	if err != nil {
		return err
	}
	firstStart := c.admin == nil
	return poll(func() error {
		// The server writes its own certificate, and the file may be seen while still
		// empty. Given the path, client-go would keep what it first read there.
		if firstStart {
			certificate, err := os.ReadFile(c.caFile())
			if err != nil {
				return err
			}
			config := &rest.Config{BearerToken: c.adminAuth, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}}
			if c.admin, err = rest.HTTPClientFor(config); err != nil {
				return err
			}
		}
		return request(http.MethodGet, "/readyz", nil, nil)
	})
}

func (c *controlPlane) run(program string, args ...string) error {
	log, err := os.OpenFile(c.path(program+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd := c.command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err = cmd.Start(); err == nil {
		c.running[program] = cmd
	}
	return errors.Join(err, log.Close())
}

// command inherits no environment, so no proxy or user's kubeconfig can lead it off loopback.
func (c *controlPlane) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + c.dir, "KUBECONFIG=" + c.path("kubeconfig"), "GCE_METADATA_HOST=127.0.0.1:1"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (c *controlPlane) kill(program string) {
	_ = c.running[program].Process.Kill()
	_ = c.running[program].Wait()
	delete(c.running, program)
}

func (c *controlPlane) kubectl(args ...string) (string, error) {
	output, err := c.command("kubectl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (c *controlPlane) kubeconfig(token string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
`, c.address, c.caFile(), token)
}

func freeAddresses(count int) ([]string, error) {
	var addresses []string
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // held so that the ports differ
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func newKeyPEM() (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})), err
}

// poll returns nil once check does, or check's last error when patience runs out.
func poll(check func() error) error {
	for end := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(end) {
			return err
		}
	}
}
