package docker

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
)

// serveVersions is an engine with one container, which is named after the API
// version of the call. It returns the socket.
func serveVersions(t *testing.T, oldest, newest int) string {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", fmt.Sprint("1.", newest))
		minor := 0
		_, _ = fmt.Sscanf(r.URL.Path, "/v1.%d/", &minor)
		if r.URL.Path != "/_ping" && (minor < oldest || minor > newest) {
			http.Error(w, `{"message": "unsupported version"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `[{"Names": ["/1.%d"]}]`, minor)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return socket
}

func running(t *testing.T, socket string) ([]Container, error) {
	t.Setenv("DOCKER_HOST", "unix://"+socket)
	return Local().Running(t.Context())
}

func TestCallsCarryAVersionThatTheEngineTakes(t *testing.T) {
	for name, c := range map[string]struct {
		oldest, newest int
		want           string
	}{
		"Docker 20.10":               {12, 41, "1.41"},
		"Docker 29.0":                {44, 52, "1.52"},
		"newer than the agent":       {44, 100, "1.54"},
		"past every version it knew": {60, 70, "1.70"},
	} {
		if found, err := running(t, serveVersions(t, c.oldest, c.newest)); err != nil || found[0].Name != c.want {
			t.Errorf("%s: got %v, %v; want %s", name, found, err, c.want)
		}
	}
}

func TestAUsersLinkDoesNotLeadToRootsEngine(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(serveVersions(t, 12, 41), link); err != nil {
		t.Fatal(err)
	}
	if _, err := running(t, link); err != nil {
		t.Fatalf("through root's own link: %v", err)
	}
	if err := os.Lchown(link, 65534, 65534); err != nil {
		t.Fatal(err)
	}
	if _, err := running(t, link); !errors.Is(err, os.ErrPermission) {
		t.Errorf("through a user's link: %v", err)
	}
}
