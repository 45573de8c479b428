package storage

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
)

// A disk that has never held the job's work may be a dataset that others read.
func TestRestoreLeavesWhatIsMountedBelowThePath(t *testing.T) {
	server := start(t)
	saved(t, server)
	v := newVM(t, server, restoring)
	harness.Must(t, os.MkdirAll(v.Path("data/mounted"), 0o755))
	harness.Must(t, os.Mkdir(v.Path("dataset"), 0o755))
	v.Write("dataset/old", "stays")
	harness.Must(t, os.Chtimes(v.Path("dataset/old"), time.Time{}, time.Now().Add(-time.Hour)))
	withMount := func(then ...string) *exec.Cmd {
		cmd := v.Command("/bin/sh", append([]string{"-ec", `mount --bind dataset data/mounted; exec "$@"`, "sh"}, then...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		return cmd
	}
	if os.Getenv("CI") == "" && withMount("true").Run() != nil {
		t.Skip("needs the right to mount")
	}
	said, err := withMount(v.Agent("restore").Args...).CombinedOutput()
	expectText(t, string(said), `unrelated files: no checkpoint holds "mounted/old"`)
	if err == nil || v.Read("dataset/old") != "stays" {
		t.Errorf("%v, and the mounted file holds %q", err, v.Read("dataset/old"))
	}
}
