// Package needs skips a test on a machine that cannot run it. In CI the test goes on, and fails.
package needs

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Program skips a test if a program is missing.
func Program(t testing.TB, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

// ToPause skips a test if Yama keeps the agent from pausing a job that is not its child.
func ToPause(t testing.TB) {
	t.Helper()
	scope, err := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if err == nil && strings.TrimSpace(string(scope)) != "0" && os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root, or kernel.yama.ptrace_scope=0")
	}
}
