//go:build !race

package storage

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/mountns"
	"spot-agent/internal/testutil/needs"
	"spot-agent/test/internal/harness"
)

// onDisk starts a job whose data is a filesystem of its own.
func onDisk(t *testing.T, mount, keys, script string) stage {
	s := stage{server: gcstest.Start(t, gcstest.Options{})}
	s.vm = newVM(t, s.server, keys)
	mountns.Shell(t, s.Dir, "mkdir data; "+mount)
	t.Cleanup(func() { _ = exec.Command("umount", "-l", s.data).Run() })
	s.job = s.python(script)
	s.AwaitFile("up")
	return s
}

const (
	smallTmpfs = "mount -t tmpfs -o size=8M none data"
	smallExt4  = "truncate -s 12M disk; mkfs.ext4 -q -b 4096 -O ^has_journal disk; mount -o loop disk data"
	// swallowing saves three megabytes a step, and says nothing of a full disk.
	swallowing = `
def save(name, step):
	try: put(name, str(step) * 3000001)
	except OSError: pass
def fill(left):
	try:
		with open("filler", "wb", buffering=0) as f:
			while True: f.write(bytes(4096))
	except OSError: os.truncate("filler", os.path.getsize("filler") - left)
`
)

func TestAFullDiskPushesNoGoodCheckpointOut(t *testing.T) {
	mountns.Run(t, func(string) {
		scenes := map[string]func(*testing.T){}
		for disk, mount := range map[string]string{"tmpfs": smallTmpfs, "ext4": smallExt4} {
			// A file that the job deletes while the agent reads it frees its room late, so step 4 fills the disk again.
			for way, save := range map[string]string{
				"in place": `os.truncate("step-1", 0); fill(1000000); save("step-1", step)`,
				"by step":  `step == 2 and fill(1000000); step == 4 and fill(0); save(f"step-{step}", step); step == 3 and (os.remove("step-1"), fill(0))`,
				"renamed":  `fill(1000000); save("draft", step); os.replace("draft", "step-1")`,
			} {
				for _, asks := range []bool{true, false} {
					scenes[fmt.Sprint(disk, ", ", way, ", asked ", asks)] = func(t *testing.T) {
						keys := restoring + ", keep: 1, exclude: [filler]"
						s := onDisk(t, mount, keys, swallowing+`
save("step-1", 1); up()
for step in itertools.count(2): asked(); `+save+`; tell(f"saved-{step}")`)
						s.Run(0, "save")
						for step := 2; step < 5; step++ {
							if asks {
								s.configure("", fmt.Sprint(keys, ", signal: USR1, process: {pidfile: pid}, until: {command: test -e ", s.Dir, "/saved-", step, "}"))
							} else {
								s.job.Signal(syscall.SIGUSR1)
								s.AwaitFile(fmt.Sprint("saved-", step))
							}
							expectText(t, s.Run(1, "save").Stdout.String(), "the disk was full")
						}
						s.next().expectTexts(files{"step-1": "1×3000001"})
					}
				}
			}
		}
		together(t, scenes)
	})
}

func TestASaveThatBeganBeforeTheFirstLookIsNotTakenForALog(t *testing.T) {
	mountns.Run(t, func(string) {
		scenes := map[string]func(*testing.T){}
		for name, c := range map[string]struct{ file, begun string }{
			"emptied":           {"step-1", ""},
			"with a header":     {"step-1", "header"},
			"new and empty":     {"step-2", ""},
			"new with a header": {"step-2", "header"},
		} {
			scenes[name] = func(t *testing.T) {
				keys := restoring + ", exclude: [filler]"
				s := onDisk(t, smallTmpfs, keys, swallowing+fmt.Sprintf(`
save("step-1", 1); up(); hear("go"); name = %q; put(name, %q); tell("begun"); asked(); time.sleep(0.5); fill(1000000)
try:
	with open(name, "a") as f: f.write("2" * 3000001)
except OSError: pass
tell("saved"); idle()`, c.file, c.begun))
				s.Run(0, "save")
				s.Write("go", "")
				s.AwaitFile("begun")
				s.configure("", keys+", signal: USR1, process: {pidfile: pid}, until: {command: test -e "+s.Path("saved")+"}")
				expectText(t, s.Run(1, "save").Stdout.String(), "the disk was full")
				s.next().expectTexts(files{"step-1": "1×3000001"})
			}
		}
		together(t, scenes)
	})
}

func TestADatabaseIsClonedWhereTheFilesystemCan(t *testing.T) {
	needs.Program(t, "mkfs.xfs")
	mountns.Run(t, func(string) {
		s := onDisk(t, "truncate -s 400M disk; mkfs.xfs -q -m reflink=1 disk; mount -o loop disk data", restoring,
			`mode, reconnects = "delete", False`+strings.ReplaceAll(bank, "randomblob(1000)", "randomblob(4000)"))
		// A loaded machine may keep the job still for a whole upload.
		harness.Eventually(t, "an upload that pauses the job", func() bool {
			defer s.Reboot()
			return strings.Contains(s.preempt(event.OK).Detail, "paused the job for")
		})
		s.next().check(bankIsSound)
		if left, err := os.ReadDir(s.data); err != nil || len(left) > 2 {
			t.Errorf("%v: %v", left, err)
		}
	})
}

func TestACheckpointInMemoryWithNoUploadIsNotOK(t *testing.T) {
	mountns.Run(t, func(string) {
		s := onDisk(t, smallTmpfs, "command: echo 1 >data/step", "up()")
		harness.WantText(t, s.preempt(event.Unconfirmed).Error, s.data, "memory")
	})
}
