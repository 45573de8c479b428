//go:build kube

// Package controlplane runs etcd, kube-apiserver, kube-controller-manager and
// kube-scheduler on loopback, for tests. The programs are taken from PATH.
package controlplane

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"spot-agent/test/internal/harness"
)

// ServiceAddress is where a pod looks for the API server. It is on loopback too.
const ServiceAddress = "127.1.0.1:443"

// Options say how a cluster differs from the least that the tests need.
type Options struct {
	// These are added to the usual ones.
	APIServerFlags, ManagerFlags, Controllers []string
	// Kubelet names the node that may register itself, with Cluster.KubeletToken.
	Kubelet string
}

// Cluster is a running control plane.
type Cluster struct {
	// Address is the API server's.
	Address string
	// Admin sends its requests with every right.
	Admin        *http.Client
	KubeletToken string

	options    Options
	dir        string
	etcdURL    string
	adminToken string
	running    map[string]*exec.Cmd
}

// Path names a file in the cluster's folder, which holds each program's log too.
func (c *Cluster) Path(name string) string { return filepath.Join(c.dir, name) }

// CAFile holds the certificate by which clients know the API server.
func (c *Cluster) CAFile() string { return c.Path("certs/apiserver.crt") }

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

// Start keeps the cluster's files in dir. It returns once the API server is ready.
func Start(dir string, options Options) (*Cluster, error) {
	c := &Cluster{KubeletToken: rand.Text(), options: options, dir: dir, adminToken: rand.Text(), running: map[string]*exec.Cmd{}}
	if err := c.start(); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start() error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	c.Address, c.etcdURL = addresses[0], "http://"+addresses[1]
	signingKey, err := newKeyPEM()
	if err != nil {
		return err
	}
	tokens := c.adminToken + ",admin,admin,system:masters\n"
	if c.options.Kubelet != "" {
		tokens += c.KubeletToken + ",system:node:" + c.options.Kubelet + ",kubelet,system:nodes\n"
	}
	for name, content := range map[string]string{
		"signing.key":    signingKey,
		"tokens.csv":     tokens,
		"admission.yaml": admissionConfig,
		"kubeconfig":     c.Kubeconfig(c.adminToken),
	} {
		if err := os.WriteFile(c.Path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}

	peerURL := "http://" + addresses[2]
	err = c.run("etcd", "--data-dir="+c.Path("etcd"),
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	if err := c.StartAPIServer(); err != nil {
		return err
	}
	client := []string{"--kubeconfig=" + c.Path("kubeconfig"), "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400"}
	controllers := append(strings.Fields("deployment replicaset daemonset statefulset job disruption serviceaccount resourcequota"), c.options.Controllers...)
	manager := []string{"--root-ca-file=" + c.CAFile(), "--controllers=" + strings.Join(controllers, ",")}
	return errors.Join(
		c.run("kube-scheduler", client...),
		c.run("kube-controller-manager", slices.Concat(client, manager, c.options.ManagerFlags)...))
}

// StartAPIServer returns once the server is ready.
func (c *Cluster) StartAPIServer() error {
	host, port, _ := net.SplitHostPort(c.Address)
	err := c.run("kube-apiserver", append([]string{
		"--etcd-servers=" + c.etcdURL,
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port, "--cert-dir=" + c.Path("certs"),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.1.0.0/24",
		"--authorization-mode=Node,RBAC", "--token-auth-file=" + c.Path("tokens.csv"),
		"--service-account-issuer=https://" + c.Address,
		"--service-account-key-file=" + c.Path("signing.key"), "--service-account-signing-key-file=" + c.Path("signing.key"),
		"--admission-control-config-file=" + c.Path("admission.yaml"),
	}, c.options.APIServerFlags...)...)
	if err != nil {
		return err
	}
	firstStart := c.Admin == nil
	return Poll(harness.Patience, func() error {
		// The server writes its own certificate, and the file may be seen while still
		// empty. Given the path, client-go would keep what it first read there.
		if firstStart {
			certificate, err := os.ReadFile(c.CAFile())
			if err != nil {
				return err
			}
			config := &rest.Config{BearerToken: c.adminToken, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}}
			if c.Admin, err = rest.HTTPClientFor(config); err != nil {
				return err
			}
		}
		return c.Request(http.MethodGet, "/readyz", nil, nil)
	})
}

func (c *Cluster) run(program string, args ...string) error {
	log, err := os.OpenFile(c.Path(program+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd := c.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err = cmd.Start(); err == nil {
		c.running[program] = cmd
	}
	return errors.Join(err, log.Close())
}

// Command inherits no environment, so no proxy or user's kubeconfig can lead it off loopback.
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + c.dir, "KUBECONFIG=" + c.Path("kubeconfig"), "GCE_METADATA_HOST=127.0.0.1:1"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Kill ends one of the cluster's programs.
func (c *Cluster) Kill(program string) {
	_ = c.running[program].Process.Kill()
	_ = c.running[program].Wait()
	delete(c.running, program)
}

// Stop ends all of them.
func (c *Cluster) Stop() {
	for program := range c.running {
		c.Kill(program)
	}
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

// Poll returns nil once check does, or check's last error after limit.
func Poll(limit time.Duration, check func() error) error {
	for end := time.Now().Add(limit); ; time.Sleep(100 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(end) {
			return err
		}
	}
}
