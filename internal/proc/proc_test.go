package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/fsutil/confine"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// start runs a script in dir, and ends its process group with the test.
func start(t *testing.T, dir, script string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		}
	})
	return cmd
}

// awaitPIDs waits for a file to list count PIDs, and returns them sorted.
func awaitPIDs(t *testing.T, path string, count int) (pids []int) {
	eventually(t, path, func() bool {
		data, _ := os.ReadFile(path)
		pids = nil
		for _, field := range strings.Fields(string(data)) {
			var pid int
			_, _ = fmt.Sscan(field, &pid)
			pids = append(pids, pid)
		}
		return len(pids) == count
	})
	slices.Sort(pids)
	return pids
}

func wantFound(t *testing.T, want []int, search func() ([]Process, error)) {
	t.Helper()
	// A shell's child looks like the shell between its fork and its exec.
	eventually(t, fmt.Sprint("the processes ", want), func() bool {
		found, _ := search()
		var pids []int
		for _, p := range found {
			pids = append(pids, p.PID)
		}
		slices.Sort(pids)
		return slices.Equal(pids, want)
	})
}

func TestASearchFindsEveryRankButNoLauncherOrWorker(t *testing.T) {
	dir, name := t.TempDir(), fmt.Sprint("rank", os.Getpid())
	start(t, dir, `cp /bin/sh `+name+`; cp /bin/sh torchrun
		echo 'echo $$ >>workers; sleep 1000' >worker; echo './`+name+` worker & echo $$ >>ranks; wait' >rank
		./torchrun -c './`+name+` rank & timeout --foreground 1000 ./`+name+` rank & wait'`)
	awaitPIDs(t, dir+"/workers", 2)
	ranks := awaitPIDs(t, dir+"/ranks", 2)
	wantFound(t, ranks, func() ([]Process, error) { return ByName(name) })
	wantFound(t, ranks, func() ([]Process, error) { return ByPattern(regexp.MustCompile(name)) })
	if _, err := ByPattern(regexp.MustCompile("timeout .*" + name)); !errors.Is(err, ErrNotRunning) || !strings.Contains(err.Error(), "launcher") {
		t.Errorf("a match of launchers alone gave %v", err)
	}
}

func TestALongNameIsMatchedWhole(t *testing.T) {
	dir, stem := t.TempDir(), fmt.Sprintf("long%d-name-of-a-", os.Getpid())
	start(t, dir, `printf '#!/bin/sh\necho $$ >script.pid; sleep 1000' >`+stem+`script; chmod +x `+stem+`script
		cp /bin/sh `+stem+`program; ./`+stem+`program -c 'echo $$ >program.pid; sleep 1000; :' & ./`+stem+`script`)
	for _, kind := range []string{"script", "program"} {
		wantFound(t, awaitPIDs(t, filepath.Join(dir, kind+".pid"), 1), func() ([]Process, error) { return ByName(stem + kind) })
	}
	for _, name := range []string{stem, stem[:commLength], stem + "programs"} {
		if found, err := ByName(name); !errors.Is(err, ErrNotRunning) {
			t.Errorf("%q found %v", name, found)
		}
	}
}

func TestPidfiles(t *testing.T) {
	pid := start(t, "/", "exec sleep 1000").Process.Pid
	for name, c := range map[string]struct {
		setup, refusal string
		needsRoot      bool
	}{
		"plain":                  {"echo $PID >f", "", false},
		"with more lines":        {`printf ' %s\r\n/data\n' $PID >f`, "", false},
		"behind symlinks":        {"mkdir d; echo $PID >d/g; ln -s $PWD/d e; ln -s e/g f", "", false},
		"older than the process": {"echo $PID >f; touch -d '1 hour ago' f", "is stale", false},
		"of a dead process":      {"echo $$ >f", "not running", false},
		"empty":                  {"touch f", "is empty", false},
		"every process":          {"echo -1 >f", "not a pid", false},
		"the group":              {"echo 0 >f", "not a pid", false},
		"init":                   {"echo 1 >f", "not a pid", false},
		"the agent":              {"echo $PPID >f", "is stale", false},
		"a pipe":                 {"mkfifo f", "not a regular file", false},
		"a loop":                 {"ln -s f f", "too many levels", false},
		"another user's":         {"echo $PID >f; chown 65534 f", "belongs to user 65534", true},
		"another user's symlink": {"echo $PID >g; ln -s g f; chown -h 65534 f; chmod 755 . ..", "belongs to user 65534", true},
		"writable by a group":    {"echo $PID >f; chgrp 65534 f; chmod 664 f", "other users can write", true},
		"root's link, moved":     {"echo $PID >g; ln -s g f; chown 65534 .; chmod 755 ..", "belongs to user 65534", true},
		"linked to a secret":     {"echo $PID >g; chmod 600 g; ln -s g f; chown -h 65534 f", "cannot reach", true},
		"root's, in a user's":    {"echo $PID >f; chown 65534 .", "", true},
		"writable by every user": {"echo $PID >f; chmod 666 f", "anyone can write", true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.needsRoot && os.Geteuid() != 0 && os.Getenv("CI") == "" {
				t.Skip("needs root")
			}
			dir := t.TempDir()
			must(t, start(t, dir, fmt.Sprintf("PID=%d; %s", pid, c.setup)).Wait())
			found, err := FromPidfile(dir + "/f")
			if c.refusal == "" && found.PID != pid || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
				t.Errorf("got %v, %v", found, err)
			}
		})
	}
}

func TestARecycledPIDIsNeverSignalled(t *testing.T) {
	cmd := start(t, "/", "exec sleep 1000")
	current, err := Find(cmd.Process.Pid)
	must(t, err)
	earlier := current
	earlier.Start--
	if err := earlier.Signal(syscall.SIGKILL); !errors.Is(err, ErrNotRunning) || !earlier.Exited() {
		t.Errorf("signalling the earlier holder of the PID gave %v", err)
	}
	must(t, current.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err.Error() != "signal: terminated" {
		t.Errorf("it ended with %v", err)
	}
}

func TestTheStatusOfAProcessThatItsParentReaped(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root on kernels before 6.6")
	}
	dir := t.TempDir()
	cmd := start(t, dir, "until [ -e go ]; do sleep 0.01; done; exit 42")
	process, err := Find(cmd.Process.Pid)
	must(t, err)
	exits := WatchFamily([]Process{process})
	defer exits.Close()
	must(t, os.WriteFile(dir+"/go", nil, 0o644))
	_ = cmd.Wait()
	if !exits.hasWitness() && os.Getenv("CI") == "" {
		t.Skip("this kernel tells only the parent")
	}
	eventually(t, "status 42", func() bool {
		status, known := exits.Status(process)
		return known && status.ExitStatus() == 42
	})
}

func (x *Family) hasWitness() bool {
	for pid := range x.exits.pidfds {
		if _, known := x.Status(Process{PID: pid}); known {
			return true
		}
	}
	return x.exits.events != nil
}

func TestAWriterIsFoundWithoutALeaseToo(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/f")
	must(t, err)
	reader, err := os.Open(file.Name())
	must(t, err)
	defer reader.Close()
	path, err := confine.Resolve(file.Name(), confine.Read)
	must(t, err)
	defer path.Close()
	if !hasWritingDescriptor("[0-9]*", path) {
		t.Error("the writer was missed")
	}
	must(t, file.Close())
	if hasWritingDescriptor("[0-9]*", path) {
		t.Error("a reader was taken for a writer")
	}
}
