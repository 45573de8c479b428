package confine

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// As from a pod to its host, or from the host to a script in a container.
func TestProcLeadsIntoAProcesssOwnMounts(t *testing.T) {
	root := newTree(t)
	inside := func(uid int) (proc string) {
		cmd := exec.Command("/bin/sh", "-ec", `mount -t tmpfs none home; cd home; echo -n inside >file; echo -n secret >secret; chmod 600 secret
			exec setpriv --reuid=$0 --regid=$0 --clear-groups /bin/sh -c 'echo; read end'`, fmt.Sprint(uid))
		cmd.Dir, cmd.SysProcAttr = root, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		input, err := cmd.StdinPipe()
		must(t, err)
		output, err := cmd.StdoutPipe()
		must(t, err)
		if err := cmd.Start(); err != nil {
			t.Skipf("no mount namespace here: %v", err)
		}
		t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
		_, err = bufio.NewReader(output).ReadString('\n')
		must(t, err)
		return fmt.Sprint("/proc/", cmd.Process.Pid)
	}
	roots, apps := inside(0), inside(app)
	link(t, roots+"/cwd", root+"/home/to-roots", app)
	for path, want := range map[string]string{
		roots + "/root" + root + "/home/secret": "secret", roots + "/cwd/file": "inside",
		apps + "/root" + root + "/home/file": "inside", apps + "/cwd/file": "inside", apps + "/cwd/secret": "refused",
		root + "/home/to-roots/file": "refused",
	} {
		if got := outcome(OpenFile(path, os.O_RDONLY, 0)); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}
