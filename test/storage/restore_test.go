package storage

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

// saved returns a VM that has uploaded a file "model".
func saved(t *testing.T, server *gcstest.Server) vm {
	v := newVM(t, server, restoring)
	v.write(files{"model": "first"})
	v.preempt(event.OK)
	return v
}

func TestRestoreWithNothingToBringBack(t *testing.T) {
	server := start(t)
	v := newVM(t, server, restoring)
	expectText(t, v.restore(0), "has no checkpoint yet")
	v.expect(nil)

	v.configure("", upload)
	expectText(t, v.Run(0, "restore").Stderr.String(), "no handler has `restore: true`")
	expectText(t, v.Run(2, "restore", "jbo").Stderr.String(), `no handler "jbo"`)
	v.restore(2, "--force", "--keep-local")

	v.configure("", "restore: true, upload: gs://no-such-bucket")
	expectText(t, v.restore(1), "the bucket does not exist")
}

func TestAVMThatHasNotRestoredIsSetAside(t *testing.T) {
	server := start(t)
	first, second := saved(t, server), newVM(t, server, restoring)
	second.write(files{"model": "from scratch"})
	second.expectFinding("restore", finding.Fail, "has not restored")
	expectText(t, second.preempt(event.Failed).Error, "set aside.* because this VM has not restored")
	expectLatest(t, server, first.tree())

	own := second.tree()
	expectText(t, second.restore(1), "newer local work.*--force")
	second.expect(own)

	second.restore(0, "--keep-local")
	second.expectFinding("upload", finding.Pass, "the latest checkpoint is")
	second.preempt(event.OK)
	expectLatest(t, server, own)
}

func TestARenamedHandlerStillCountsAsRestored(t *testing.T) {
	v := saved(t, start(t))
	v.Write("config.yaml", strings.Replace(v.Read("config.yaml"), "name: job", "name: train", 1))
	v.expectFinding("upload", finding.Pass, "the latest checkpoint is")
}

func TestRestoreOnADiskThatSurvived(t *testing.T) {
	v := saved(t, start(t))
	uploaded := v.tree()
	expectText(t, v.restore(0), "already matches")

	v.write(files{"model": "saved, but not uploaded"})
	newer := v.tree()
	expectText(t, v.restore(0), "kept .*, which is newer")
	v.expect(newer)

	expectText(t, v.restore(0, "--force"), "restored")
	v.expect(uploaded)
}

func TestRestoreFallsBackAndSaysSo(t *testing.T) {
	server := start(t)
	v := saved(t, server)
	previous := v.tree()
	v.write(files{"extra": "second"})
	v.preempt(event.OK)
	kept := v.checkpoints()
	latest, before := kept[0].ID, kept[1].ID

	byName := newVM(t, server, restoring)
	var result restore.Result
	harness.Must(t, json.Unmarshal([]byte(byName.restore(0, "--json", "--checkpoint", before)), &result))
	if byName.expect(previous); result.Outcome != "restored" || result.Checkpoint.ID != before {
		t.Errorf("result: %+v", result)
	}

	server.Put(packsWith(server, "second")[0], []byte("sekond"))
	fresh := newVM(t, server, restoring)
	expectText(t, fresh.restore(0), "damaged.*"+latest, "restored .* from checkpoint "+before)
	fresh.expect(previous)
}

func TestRestoreShowsProgressOnlyOnATerminal(t *testing.T) {
	server := start(t)
	saved(t, server)
	if noise := newVM(t, server, restoring).Run(0, "restore").Stderr.String(); noise != "" {
		t.Errorf("on a pipe: %q", noise)
	}

	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)
	defer screen.Close()
	harness.Must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	harness.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)
	cmd := newVM(t, server, restoring).Agent("restore")
	cmd.Stderr, cmd.Env = terminal, append(cmd.Env, "TERM=xterm")
	harness.Start(t, cmd).Wait()
	terminal.Close()
	shown, _ := io.ReadAll(screen) // a closed terminal ends in an error
	expectText(t, string(shown), `job \[#+\] 100%  5 B of 5 B`)
}

func TestTheExampleJobFinishesOnASecondVM(t *testing.T) {
	server := start(t)
	example := filepath.Join(harness.Root(), "examples", "second-vm")
	config, err := os.ReadFile(filepath.Join(example, "config.yaml"))
	harness.Must(t, err)
	boot := func(steps int) (vm, *harness.Process) {
		v := newVM(t, server, "")
		v.Configure(strings.NewReplacer("/var/lib/job", "$DIR/job", "my-bucket", gcstest.Bucket).Replace(string(config)))
		v.restore(0)
		return v, harness.Start(t, v.Command(filepath.Join(example, "job.sh"), "job", fmt.Sprint(steps), "0.02"))
	}

	// The first VM's job has no end in sight, so it cannot finish before the notice.
	first, job := boot(1_000_000)
	harness.Eventually(t, "some work", func() bool { return strings.Contains(job.Stdout.String(), "step 5\n") })
	first.preempt(event.OK)
	job.Stop(unix.SIGKILL)
	var step int
	_, err = fmt.Sscan(first.Read("job/checkpoint/progress"), &step)
	harness.Must(t, err)
	harness.Must(t, os.RemoveAll(first.Dir))

	steps := step + 5
	_, job = boot(steps)
	job.Wait()
	expectText(t, job.Stdout.String(), fmt.Sprintf("^starting after step %d\n", step), fmt.Sprintf("done: %d\n$", steps*(steps+1)*(2*steps+1)/6))
}
