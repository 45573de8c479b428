package gcstest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// FakeProgram builds fake-gcs-server from tools/fake-gcs and returns its path
// in Go's build cache. Only the first build on a machine takes long.
var FakeProgram = sync.OnceValues(func() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	build := exec.Command("go", "tool", "-n", "fake-gcs-server")
	build.Dir = filepath.Join(filepath.Dir(string(module)), "tools", "fake-gcs")
	build.Env = append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -tags=disable_grpc_modules")
	var complaint strings.Builder
	build.Stderr = &complaint
	path, err := build.Output()
	if err != nil {
		return "", fmt.Errorf("building fake-gcs-server: %w\n%s", err, &complaint)
	}
	return strings.TrimSpace(string(path)), nil
})

// Fake starts fake-gcs-server on loopback with one bucket, and returns a handler
// that forwards to it. It keeps objects in memory, where each request scans them
// all, or in dir if that is not empty.
func Fake(t testing.TB, dir string) http.Handler {
	t.Helper()
	program, err := FakeProgram()
	if err != nil {
		t.Fatal(err)
	}
	backend := []string{"-backend", "memory"}
	if dir != "" {
		backend = []string{"-backend", "filesystem", "-filesystem-root", dir}
	}
	var address string
	for range 5 { // another process may take the port first
		if address, err = launch(t, program, backend); err == nil {
			break
		}
	}
	if err != nil {
		t.Fatal(err)
	}

	transport := &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	proxy := &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: address})
			r.Out.Host = r.In.Host // for the addresses in its replies
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { Refuse(w, http.StatusBadGateway, err.Error()) },
		ErrorLog:     quiet,
	}
	if reply := call(proxy, http.MethodPost, "/storage/v1/b", `{"name":"`+Bucket+`"}`); reply.Code != http.StatusOK {
		t.Fatalf("creating the bucket: %d %s", reply.Code, reply.Body)
	}
	return proxy
}

// launch returns only once the new process says that the port is its own.
func launch(t testing.TB, program string, args []string) (address string, err error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	port := probe.Addr().(*net.TCPAddr).Port
	_ = probe.Close()
	cmd := exec.Command(program, append(args, "-scheme", "http", "-host", "127.0.0.1", "-port", strconv.Itoa(port))...)
	cmd.Env = []string{"GCE_METADATA_HOST=" + probe.Addr().String()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", err
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	said := ""
	for lines := bufio.NewScanner(log); lines.Scan(); said = lines.Text() {
		if strings.Contains(lines.Text(), "server started") {
			go io.Copy(io.Discard, log) //nolint:errcheck // ends with the process
			return probe.Addr().String(), nil
		}
	}
	return "", errors.New("fake-gcs-server did not start: " + said)
}
