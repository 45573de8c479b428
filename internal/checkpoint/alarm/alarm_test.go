package alarm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func arm(t *testing.T, pattern string) *Alarm {
	a := New(pattern)
	t.Cleanup(a.Close)
	a.Arm()
	return a
}

func TestWhichChangesRing(t *testing.T) {
	const saves, one = "a/out/step-*/done", "a/out/model"
	for _, c := range []struct {
		pattern, before, change string
		rings                   bool
	}{
		{saves, "", "mkdir -p a/out", true},
		{saves, "", "mkdir other", false},
		{saves, "mkdir -p a/out", "mkdir a/out/step-1", true},
		{saves, "mkdir -p a/out/step-1", "touch a/out/step-1/done", true},
		{saves, "mkdir -p a/out/step-1; touch a/out/step-1/done a/out/step-1/.incomplete", "rm a/out/step-1/.incomplete", true},
		{saves, "mkdir -p a/out/step-1; touch a/out/step-1/done a/out/step-1/shard", "echo end >>a/out/step-1/shard", true},
		{saves, "mkdir -p a/out/tmp", "mv a/out/tmp a/out/step-1", true},
		{saves, "mkdir -p a/out", "mv a/out a/old", true},
		{saves, "mkdir -p a/out", "mv a b", true},
		{saves, "mkdir -p a/out", "rmdir a/out", true},
		{saves, "mkdir -p a/out/logs", "echo line >>a/out/log; touch a/out/logs/b a/c", false},
		{saves, "mkdir -p a 1 2; ln -s ../1 a/out", "ln -sfn ../2 a/out", true},
		{saves, "mkdir -p a 1; ln -s ../1 a/out", "mkdir 1/step-1", true},
		{one, "mkdir -p a/out; touch a/out/model", "echo new >a/out/model", true},
		{one, "mkdir -p a/out; touch a/out/model a/out/.incomplete", "rm a/out/.incomplete", true},
		{one, "mkdir -p a/out; touch a/out/model", "cat a/out/model", false},
		{one, "mkdir -p a/out/model/deep; ln -s .. a/out/model/deep/up", "touch a/out/model/deep/part", true},
		{"a/[1]/model", "mkdir -p 'a/[1]'", "touch 'a/[1]/model'", true},
	} {
		dir := t.TempDir()
		shell(t, dir, c.before)
		a := arm(t, filepath.Join(dir, c.pattern))
		shell(t, dir, c.change)
		if got := a.drain(); got != c.rings {
			t.Errorf("%s, after %q: %q rang: %t", c.pattern, c.before, c.change, got)
		}
	}
}

func TestAWriteRingsOnlyAtItsClose(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "model"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	a := arm(t, file.Name())
	if _, err := file.WriteString("new"); err != nil || a.drain() {
		t.Errorf("it rang early: %v", err)
	}
	if err := file.Close(); err != nil || !a.awaitChange(t.Context(), time.Now().Add(time.Minute)) {
		t.Errorf("it did not ring: %v", err)
	}
}

func TestOldSavesGiveUpTheirWatches(t *testing.T) {
	dir := t.TempDir()
	a := arm(t, dir+"/step-*/done")
	onTheWay := len(a.watches)
	for i := range 3 * newestMatches {
		if err := os.Mkdir(fmt.Sprintf("%s/step-%d", dir, i), 0o700); err != nil {
			t.Fatal(err)
		}
		if i%newestMatches == 0 {
			a.Arm()
		}
	}
	a.Arm()
	info, _ := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", a.inotify))
	if held := strings.Count(string(info), "inotify wd:"); held != onTheWay+newestMatches {
		t.Errorf("it holds %d watches, want %d", held, onTheWay+newestMatches)
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	a := arm(t, t.TempDir()+"/model")
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	ended := make(chan bool)
	go func() { ended <- a.awaitChange(ctx, time.Now().Add(24*time.Hour)) }()
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Fatal("it is still waiting")
	}
}

func TestWithoutInotifyItKnowsThatItIsDeaf(t *testing.T) {
	a := New(t.TempDir() + "/model")
	a.Close()
	a.inotify, a.mountTable, a.interrupt = -1, -1, -1
	if a.Arm(); !a.deaf {
		t.Error("it would look only once a minute")
	}
	if !arm(t, "/proc/self/absent").deaf {
		t.Error("it trusts a filesystem that reports nothing")
	}
}
