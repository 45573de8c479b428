//go:build kube

package kube

import (
	"fmt"
	"net/http"
	"testing"

	"spot-agent/test/internal/harness"
)

const manifests = "../../packaging/kubernetes"

// request is made as the cluster's admin. A string body is YAML.
func request(method, path string, in, out any) error { return cluster.Request(method, path, in, out) }

func get[T any](t *testing.T, path string) (object T) {
	t.Helper()
	harness.Must(t, request(http.MethodGet, path, nil, &object))
	return object
}

// create tries until the controllers have made what admission needs, such as
// a new namespace's ServiceAccount.
func create(t *testing.T, path, format string, args ...any) {
	t.Helper()
	harness.Must(t, poll(func() error { return request(http.MethodPost, path, fmt.Sprintf(format, args...), nil) }))
}

func patch(t *testing.T, path, body string) {
	t.Helper()
	harness.Must(t, request(http.MethodPatch, path, body, nil))
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := cluster.Kubectl(args...)
	harness.Must(t, err)
	return output
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	harness.Must(t, poll(func() error {
		if holds() {
			return nil
		}
		return fmt.Errorf("still waiting for %s", what)
	}))
}
