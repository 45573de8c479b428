// Package harness drives the real binary in tests and benchmarks. Every process
// that it starts is pointed at loopback, and is ended by its own PID.
package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is no target: a loaded machine must pass too.
const Patience = 90 * time.Second

// closedPort is a loopback address where nothing listens.
const closedPort = "127.0.0.1:1"

var binary string

// Main is for TestMain. It provides the binary, which SPOT_AGENT_BINARY may name,
// and points this process and all that it starts away from any real service.
func Main(m *testing.M) int {
	for name, value := range map[string]string{
		"GCE_METADATA_HOST":       closedPort,
		"STORAGE_EMULATOR_HOST":   closedPort,
		"KUBERNETES_SERVICE_HOST": "127.0.0.1",
		"KUBERNETES_SERVICE_PORT": "1",
		"POD_NAME":                "",
		"KUBECONFIG":              os.DevNull,
		"DBUS_SYSTEM_BUS_ADDRESS": "disabled:",
		"DOCKER_HOST":             "unix:///nonexistent/docker.sock",
		"NOTIFY_SOCKET":           "",
		"JOURNAL_STREAM":          "",
		"GORACE":                  "atexit_sleep_ms=0", // or each short run takes a second
	} {
		_ = os.Setenv(name, value)
	}
	dir, err := os.MkdirTemp("", "spot-agent-binary-")
	if err == nil {
		defer os.RemoveAll(dir)
		// A daemon keeps its last good config in the default state_dir.
		_ = os.Setenv("SPOT_AGENT_STATE_DIR", dir)
		err = provide(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot provide spot-agent:", err)
		return 1
	}
	return m.Run()
}

// provide puts the binary in dir, where other users can run it too.
func provide(dir string) error {
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	binary = filepath.Join(dir, "spot-agent")
	if given := os.Getenv("SPOT_AGENT_BINARY"); given != "" {
		return linkOrCopy(given, binary)
	}
	// The suites share one build, which Go links again only if it is out of date.
	shared := filepath.Join(Root(), "bin", buildFolder, "spot-agent")
	held, err := lock(shared + ".lock")
	if err != nil {
		return build(binary) // the tree is not ours to write
	}
	defer held.Close()
	if err := build(shared); err != nil {
		return err
	}
	return linkOrCopy(shared, binary)
}

// lock holds a lock until its file is closed.
func lock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func build(path string) error {
	cmd := exec.Command("go", "build", "-ldflags=-s -w", fmt.Sprintf("-race=%t", raceEnabled), "-o", path, "./cmd/spot-agent")
	cmd.Dir, cmd.Stderr = Root(), os.Stderr
	return cmd.Run()
}

func linkOrCopy(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, program, 0o755)
}

// Binary is the path of the program under test.
func Binary() string {
	listSources()
	return binary
}

// listSources tells Go's test cache, which sees only what a running test opens,
// that the results depend on the program's source.
var listSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir(Root(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "bin") {
			return fs.SkipDir
		}
		return nil
	})
})

// root relies on "go test" starting each suite in its own folder, test/NAME.
var root, _ = filepath.Abs("../..")

// Root is the top of the source tree.
func Root() string { return root }

// Eventually waits until condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantText checks that got holds each of parts.
func WantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}
