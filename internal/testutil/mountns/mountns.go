// Package mountns runs a test in a mount namespace of its own, so that what it mounts
// is seen by nobody else and goes with its process.
package mountns

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

const folderEnv = "SPOT_TEST_MOUNTNS"

// Run runs a top-level test again in a new process, which calls test with an empty
// folder that anyone can enter.
func Run(t *testing.T, test func(folder string)) {
	t.Helper()
	if folder := os.Getenv(folderEnv); folder != "" {
		test(folder)
		return
	}
	t.Parallel()
	apart := &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	probe := exec.Command("true")
	if probe.SysProcAttr = apart; os.Getenv("CI") == "" && probe.Run() != nil {
		t.Skip("needs the right to mount")
	}
	folder := t.TempDir()
	Shell(t, folder, "chmod 755 . ..")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$")
	child.Env, child.SysProcAttr = append(os.Environ(), folderEnv+"="+folder), apart
	if said, err := child.CombinedOutput(); err != nil || !strings.Contains(string(said), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, said)
	}
}

// Shell runs a script in a folder, and fails the test if it fails.
func Shell(t *testing.T, folder, script string) {
	t.Helper()
	shell := exec.Command("/bin/sh", "-ec", script)
	shell.Dir = folder
	if said, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, said)
	}
}
