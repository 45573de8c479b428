package witness

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spot-agent/internal/proc"
	"spot-agent/internal/testutil/mountns"
)

func mustWatch(t testing.TB, watch func([]string) (*Witness, error), folders ...string) *Witness {
	t.Helper()
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
	w, err := watch(folders)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return w
}

// run returns the shell, which lives on, once the script has ended.
func run(t *testing.T, folder, script string) proc.Process {
	t.Helper()
	shell := exec.Command("/bin/sh", "-ec", script+"\necho; read _")
	input, _ := shell.StdinPipe()
	output, _ := shell.StdoutPipe()
	if shell.Dir = folder; shell.Start() != nil {
		t.Fatal("the shell did not start")
	}
	t.Cleanup(func() { _, _ = input.Close(), shell.Wait() })
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(script, ": ", err)
	}
	p, _ := proc.Find(shell.Process.Pid)
	return p
}

// expect compares the writes with words such as "log:c" and "new:ce", for Content and Entry.
func expect(t *testing.T, w *Witness, folder, want string) []Write {
	t.Helper()
	writes, got := w.Writes(), []string{}
	for _, write := range writes {
		marks := map[bool]string{true: "c"}[write.Content] + map[bool]string{true: "e"}[write.Entry]
		got = append(got, strings.TrimPrefix(write.Name, folder+"/")+":"+marks)
	}
	if !slices.Equal(got, strings.Fields(want)) {
		t.Fatalf("saw %v, want %s", got, want)
	}
	return writes
}

func TestEachKindOfWriteIsSeenOnceWithItsWriter(t *testing.T) {
	t.Parallel()
	top := t.TempDir()
	folder := filepath.Join(top, "link")
	mountns.Shell(t, top, "mkdir -p real/sub; ln -s real link; touch real/log real/old real/read real/stale outside")
	w := mustWatch(t, Watch, folder, filepath.Join(top, "absent"))
	if err := os.WriteFile(filepath.Join(folder, "own"), []byte("x"), 0o600); err != nil {
		t.Fatal(err)
	}
	shell := run(t, folder, "echo 1 >>log; echo >new; echo 2 >>log; cat read; echo >sub/deep; chmod 700 . sub; touch old; mv ../outside moved; rm stale")
	for i, write := range expect(t, w, folder, "log:c new:ce old: moved:e stale:e") {
		if isShells := i < 2; isShells && (write.Process != shell || write.Parent.PID != os.Getpid()) || !isShells && write.Parent != shell {
			t.Errorf("%+v, where the shell is %v", write, shell)
		}
		if !w.IsBelow(write, shell.PID) || !w.IsBelow(write, os.Getpid()) || w.IsBelow(write, run(t, top, ":").PID) {
			t.Errorf("%+v is given the wrong ancestors", write)
		}
	}
}

func TestATreeIsWatchedToAnyDepth(t *testing.T) {
	t.Parallel()
	top := t.TempDir()
	mountns.Shell(t, top, "mkdir -p tree/a/b treehouse")
	folder := filepath.Join(top, "tree")
	w := mustWatch(t, WatchTrees, folder)
	shell := run(t, folder, "echo >../treehouse/out; (sh -c 'touch a/b/deep; :'; :); mkdir new; echo >new/file")
	if deep := expect(t, w, folder, "a/b/deep:e new:e new/file:ce")[0]; !w.IsBelow(deep, shell.PID) {
		t.Errorf("%+v is not traced to the shell, through processes that have gone", deep)
	}
	run(t, folder, "mv new renamed; echo >renamed/later")
	expect(t, w, folder, "a/b/deep:e new:e new/file:ce new:e renamed:e renamed/later:ce")
}

func TestAFilesystemWithoutHandlesStillShowsItsWriters(t *testing.T) {
	mountns.Run(t, func(folder string) {
		mountns.Shell(t, folder, "mkdir ram; mount -t ramfs none ram")
		folder = filepath.Join(folder, "ram")
		w := mustWatch(t, Watch, folder)
		shell := run(t, folder, "echo >file")
		if write := expect(t, w, folder, "file:c")[0]; write.Process != shell {
			t.Errorf("%+v, want %v", write, shell)
		}
	})
}

func TestAFullRecordHasRoomForANewWriter(t *testing.T) {
	t.Parallel()
	w := mustWatch(t, Watch)
	for i := range 2 * maxWrites {
		w.record(Write{Name: fmt.Sprint(i), PID: 1})
	}
	w.record(Write{Name: "late", PID: 2})
	if writes := w.Writes(); len(writes) > maxWrites || writes[len(writes)-1].Name != "late" {
		t.Errorf("%d writes, ending with %+v", len(writes), writes[len(writes)-1])
	}
}

func TestWithoutRootThereIsNoWitness(t *testing.T) {
	mountns.Run(t, func(folder string) {
		if err := syscall.Setuid(65534); err != nil {
			t.Fatal(err)
		}
		if _, err := Watch([]string{folder}); err == nil {
			t.Error("it watches, though the kernel would hide every PID")
		}
	})
}

func BenchmarkWatch(b *testing.B) {
	folder := b.TempDir()
	for name, watch := range map[string]func([]string) (*Witness, error){"folder": Watch, "tree": WatchTrees} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				mustWatch(b, watch, folder).Close()
			}
		})
	}
}
