//go:build kube

package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"sigs.k8s.io/yaml"

	"spot-agent/test/internal/harness"
)

// Open sends a request as the cluster's admin. A string body is YAML.
func (c *Cluster) Open(ctx context.Context, method, path string, in any) (io.ReadCloser, error) {
	var body []byte
	var err error
	if text, ok := in.(string); ok {
		body, err = yaml.YAMLToJSON([]byte(text))
	} else if in != nil {
		body, err = json.Marshal(in)
	}
	if err != nil {
		return nil, err
	}
	r, err := http.NewRequestWithContext(ctx, method, "https://"+c.Address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		r.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.Admin.Do(r)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		text, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body, nil
}

// Request is Open that decodes the reply into out, unless that is nil.
func (c *Cluster) Request(method, path string, in, out any) error {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	body, err := c.Open(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer body.Close()
	if out == nil {
		return nil
	}
	return json.NewDecoder(body).Decode(out)
}

// Kubectl runs it as the cluster's admin, and returns its output and errors.
func (c *Cluster) Kubectl(args ...string) (string, error) {
	output, err := c.Command("kubectl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

// Kubeconfig is for a client on this machine.
func (c *Cluster) Kubeconfig(token string) string { return Kubeconfig(c.Address, c.CAFile(), token) }

// Kubeconfig is for a client that has its own way to the API server, and its own copy of CAFile.
func Kubeconfig(address, caFile, token string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
`, address, caFile, token)
}
