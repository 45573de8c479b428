package harness

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// NeedsProgram skips a test if a program is missing. In CI the test goes on, and fails.
func NeedsProgram(t testing.TB, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

// NeedsToPause skips a test if Yama keeps the agent from pausing a job that is not its child.
func NeedsToPause(t testing.TB) {
	t.Helper()
	scope, err := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if err == nil && strings.TrimSpace(string(scope)) != "0" && os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root, or kernel.yama.ptrace_scope=0")
	}
}
