//go:build vm

package vm

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// Guest is one test's own VM. Its methods fail the test when they cannot do their job.
type Guest struct {
	t          testing.TB
	image, dir string
	machine    *machine
	pressed    time.Time
	disk       *Disk
}

// Start restores the snapshot as a new guest, which ends with the test.
func (s *Snapshot) Start(t testing.TB) *Guest {
	t.Helper()
	g := &Guest{t: t, image: s.image, dir: t.TempDir()}
	g.must(copyDisk(filepath.Join(s.dir, diskFile), g.dir))
	memory, err := os.Open(filepath.Join(s.dir, memoryFile))
	g.must(err)
	defer memory.Close()
	g.machine, err = powerOn(g.image, g.dir, memory)
	g.must(err)
	t.Cleanup(func() { g.machine.cut() })
	return g
}

func (g *Guest) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

// Run executes a script with "sh -e" as root, and returns its trimmed output
// and errors. A process that it leaves behind must not keep that output open.
func (g *Guest) Run(script string) string {
	g.t.Helper()
	output, err := g.machine.run(script)
	g.must(err)
	return output
}

// Try is Run for a script that may fail.
func (g *Guest) Try(script string) (string, error) {
	return g.machine.run(script)
}

// Await blocks until a shell condition holds in the guest.
func (g *Guest) Await(condition string) {
	g.t.Helper()
	g.Run("until " + condition + "; do sleep 0.2; done")
}

// Write makes a small file in the guest, and its folder, and syncs it.
func (g *Guest) Write(path, content string) {
	g.t.Helper()
	g.Run(fmt.Sprintf("mkdir -p '%s'; echo '%s' | base64 -d >'%s'; sync",
		filepath.Dir(path), base64.StdEncoding.EncodeToString([]byte(content)), path))
}

// Button presses the ACPI power button.
func (g *Guest) Button() {
	g.t.Helper()
	g.pressed = time.Now()
	g.must(g.machine.monitor.call("system_powerdown", nil, nil))
}

// CutAfter cuts the power when the budget has passed since Button, or since now
// if it was not pressed. It returns earlier if the guest powers itself off.
func (g *Guest) CutAfter(budget time.Duration) *Disk {
	g.t.Helper()
	if g.pressed.IsZero() {
		g.pressed = time.Now()
	}
	select {
	case <-g.machine.off:
		g.t.Logf("the guest powered off after %.1f s", time.Since(g.pressed).Seconds())
	case <-time.After(time.Until(g.pressed.Add(budget))):
		g.t.Logf("the power was cut after %.1f s", time.Since(g.pressed).Seconds())
	}
	return g.Cut()
}

// Off waits for the guest to power itself off, however slow the host is.
func (g *Guest) Off() *Disk {
	g.t.Helper()
	return g.CutAfter(patience)
}

// Cut cuts the power now.
func (g *Guest) Cut() *Disk {
	g.t.Helper()
	g.machine.cut()
	if g.disk != nil {
		return g.disk
	}
	path := filepath.Join(g.dir, diskFile)
	wasClean, err := replayJournal(path)
	g.must(err)
	g.disk = &Disk{Clean: wasClean, guest: g, path: path}
	return g.disk
}

// replayJournal does to a disk what its next mount would.
func replayJournal(disk string) (wasClean bool, err error) {
	header, err := host("dumpe2fs", "-h", disk)
	if err != nil {
		return false, err
	}
	_, err = host("e2fsck", "-y", "-E", "journal_only", disk)
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.ExitCode() == 1 { // it had something to replay
		err = nil
	}
	return !strings.Contains(header, "needs_recovery"), err
}

// Boot starts the guest again from its disk, after a cut or a power-off. flags go to QEMU.
func (g *Guest) Boot(flags ...string) {
	g.t.Helper()
	g.machine.cut()
	machine, err := powerOn(g.image, g.dir, nil, flags...)
	g.must(err)
	g.machine, g.pressed, g.disk = machine, time.Time{}, nil
}

// Console returns what the guest has written to its serial console in this boot.
func (g *Guest) Console() string {
	g.t.Helper()
	text, err := os.ReadFile(filepath.Join(g.dir, consoleFile))
	g.must(err)
	return string(text)
}

// Disk is the disk of a guest that is off, seen from outside.
type Disk struct {
	// Clean says that the filesystem was unmounted before the power went.
	Clean bool

	guest *Guest
	path  string
}

// Read returns a file's trimmed content, or "" if there is no such file.
func (d *Disk) Read(path string) string {
	d.guest.t.Helper()
	content, err := host("debugfs", "-R", fmt.Sprintf(`cat "%s"`, path), d.path)
	d.guest.must(err)
	return strings.TrimSpace(content)
}

// CopyTo gives another disk a folder of this one's, as the tar file at archive.
func (d *Disk) CopyTo(other *Disk, folder, archive string) {
	d.guest.t.Helper()
	scratch := d.guest.t.TempDir()
	packed := filepath.Join(scratch, "packed.tar")
	for _, call := range [][]string{
		{"debugfs", "-R", fmt.Sprintf(`rdump "%s" "%s"`, folder, scratch), d.path},
		{"tar", "-C", scratch, "-cf", packed, filepath.Base(folder)},
		{"debugfs", "-w", "-R", fmt.Sprintf(`write "%s" "%s"`, packed, archive), other.path},
	} {
		_, err := host(call[0], call[1:]...)
		d.guest.must(err)
	}
}

// lastRecord returns the text of the latest event's record.
func (d *Disk) lastRecord() string {
	d.guest.t.Helper()
	const events = "/var/lib/spot-agent/events/"
	listing, err := host("debugfs", "-R", "ls -p "+events, d.path)
	d.guest.must(err)
	names := regexp.MustCompile(`\d[^/]*\.jsonl`).FindAllString(listing, -1)
	if len(names) == 0 {
		return ""
	}
	return d.Read(events + slices.Max(names))
}
