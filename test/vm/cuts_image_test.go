//go:build vm

package vm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
	"spot-agent/test/vm/cuts/work"
)

// cutsImage is what every VM of the campaign is made from.
type cutsImage struct {
	// disk has the package and the campaign's programs.
	disk string
	// paused is the folder of a snapshot that has booted from a copy of disk, as far as logind.
	paused string
	// agent is the program of the package, on the host.
	agent string
}

func newCutsImage(t *testing.T) cutsImage {
	programs := t.TempDir()
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", programs, "./cuts/worker", "./cuts/metadata")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64"), os.Stderr
	harness.Must(t, build.Run())
	i := cutsImage{disk: leanDisk(t), paused: t.TempDir(), agent: filepath.Join(programs, "spot-agent")}
	harness.Must(t, debugfs(i.disk, "cd /usr/bin", "write "+programs+"/worker worker", "write "+programs+"/metadata metadata", "dump -p spot-agent "+i.agent))
	harness.Must(t, i.pause())
	return i
}

func leanDisk(t *testing.T) string {
	g := installed.Start(t)
	g.Run(". /opt/test/cuts-setup.sh")
	g.Button()
	return g.Off().path
}

func (i cutsImage) pause() error {
	if err := errors.Join(copyDisk(i.disk, i.paused), makeEmptyDisk(filepath.Join(i.paused, storeFile)), makeEmptyDisk(filepath.Join(i.paused, workFile))); err != nil {
		return err
	}
	l, err := beginLife(i.paused, nil, slices.Concat(drive(storeFile), drive(workFile), kernel("fstab=no systemd.unit=paused.service")))
	if err != nil {
		return err
	}
	defer l.cut()
	if err := l.await("the snapshot", func() bool { return slices.Contains(l.marks, "paused") }); err != nil {
		return l.machine.abandon(i.paused, err)
	}
	return l.machine.save(memoryFile)
}

// cutDisk is the one that holds the agent's state and the workloads' folders.
func (s seedPlan) cutDisk() string {
	if s.bootsCold {
		return diskFile
	}
	return workFile
}

// makeFreshDisk replaces the seed's cutDisk in dir.
func (i cutsImage) makeFreshDisk(dir string, plan seedPlan) error {
	disk := filepath.Join(dir, plan.cutDisk())
	if plan.bootsCold {
		return errors.Join(copyDisk(i.disk, dir), writeFiles(disk, plan.files(), "rm /etc/spot-agent/config.yaml"))
	}
	return errors.Join(makeEmptyDisk(disk), writeFiles(disk, plan.files(), "mkdir /etc", "mkdir /etc/spot-agent"))
}

// bootCold boots the disks in dir as the VM with this number.
func bootCold(dir string, vm int) (*life, error) {
	return beginLife(dir, nil, slices.Concat(drive(storeFile), kernel(fmt.Sprint("systemd.setenv=VM_NUMBER=", vm))))
}

// bootWarm gives the disks in dir to the snapshot, which takes itself for a VM that was powered on at this time.
func (i cutsImage) bootWarm(dir string, vm int, at time.Time, services []string) (*life, error) {
	memory, err := os.Open(filepath.Join(i.paused, memoryFile))
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	if err := os.Symlink(filepath.Join(i.paused, diskFile), filepath.Join(dir, diskFile)); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	// With -snapshot, what is written to the OS's own disk is thrown away.
	l, err := beginLife(dir, memory, slices.Concat([]string{"-snapshot"}, drive(storeFile), drive(workFile)))
	if err != nil {
		return nil, err
	}
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	l.order(fmt.Sprintf("%s %d %d %x-%x-%x-%x-%x multi-user.target %s", work.Boot, vm, at.Unix(), id[:4], id[4:6], id[6:8], id[8:10], id[10:], strings.Join(services, " ")))
	return l, nil
}

func drive(file string) []string {
	return []string{"-drive", "file=" + file + ",format=raw,if=virtio,cache=unsafe,snapshot=off"}
}

// thrift turns off what only costs instructions here.
const thrift = "transparent_hugepage=never init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off norandmaps " +
	"audit=0 apparmor=0 psi=0 nowatchdog systemd.setenv=GOGC=400"

// kernel leaves all writing back to the syncs. Not with 0: see setup.sh.
func kernel(args string) []string {
	return []string{"-append", strings.Join([]string{kernelArgs, thrift, "sysctl.vm.dirty_writeback_centisecs=360000", args}, " ")}
}
