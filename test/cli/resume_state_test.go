package cli

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

const pausing = `handlers: [{name: queue, command: "true", env: {TOKEN: s3cret}, dir: ., resume: 'echo old-$TOKEN >>resumed'}]`

func TestTheResumeIsThatOfTheConfigAtTheTimeOfTheEvent(t *testing.T) {
	t.Parallel()
	const changed = `handlers: [{name: queue, command: "true", resume: 'echo new >>$DIR/resumed'}]`
	for name, c := range map[string]struct {
		config string
		reboot bool
	}{
		"renamed":                 {strings.Replace(changed, "queue", "other", 1), true},
		"changed":                 {changed, true},
		"removed, with no reboot": {"handlers: []", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := harness.NewMachineWithQuickDisk(t, pausing)
			m.Preempt()
			for _, path := range filesWith(t, "s3cret", m.RuntimeDir, filepath.Join(m.StateDir, "events")) {
				t.Errorf("%s holds the secret", path)
			}
			if m.Configure(c.config); c.reboot {
				m.Reboot()
			}
			m.Metadata.Spare()
			m.Daemon()
			awaitSettled(t, m)
			if got := resumedOn(m); got != "old-s3cret" {
				t.Errorf("resumed %q", got)
			}
			harness.Eventually(t, "the old config to go", func() bool { return filesWith(t, "s3cret", filepath.Join(m.StateDir, "resumes")) == nil })
		})
	}
}

func filesWith(t *testing.T, text string, dirs ...string) (paths []string) {
	for _, dir := range dirs {
		harness.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
					paths = append(paths, path)
				}
			}
			return err
		}))
	}
	return paths
}

func TestAFullDiskKeepsTheRecordAndTheResumes(t *testing.T) {
	t.Parallel()
	m := harness.NewMachine(t, "")
	disk := m.Path("disk")
	harness.Must(t, os.Mkdir(disk, 0o755))
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=2m"); err != nil {
		t.Skip("needs to mount a tmpfs: ", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	m.StateDir = filepath.Join(disk, "state")
	m.Configure(pausing)
	fill := func() {
		file, err := os.OpenFile(filepath.Join(disk, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		harness.Must(t, err)
		defer file.Close()
		if _, err = file.Write(make([]byte, 3<<20)); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("the disk is not full: %v", err)
		}
	}
	daemon := m.Daemon()
	harness.Eventually(t, "the agent to arm", func() bool {
		saved, _ := filepath.Glob(filepath.Join(m.StateDir, "resumes", "*"))
		return saved != nil
	})
	fill()
	m.Run(0, "rehearse", "--yes")
	fill()
	m.Metadata.Preempt()
	awaitRecord(t, m, `"kind":"finished"`, 2)
	daemon.Stop(syscall.SIGKILL)
	fill()
	daemon = m.Daemon() // it writes the record anew, from the journal
	daemon.Stop(syscall.SIGTERM)
	fill()
	m.Reboot()
	m.Configure("handlers: []")
	m.Daemon()
	awaitRecord(t, m, `"kind":"settled"`, 2)
	if got := resumedOn(m); got != "old-s3cret old-s3cret" {
		t.Errorf("resumed %q", got)
	}
	harness.WantResults(t, m.Start("report", "--json").Report(), "queue=ok")
}

const baked = `listen: 127.0.0.1:0
handlers:
- {name: queue, command: "true", undo}
- {name: job, type: checkpoint, command: "true", every: 1h}`

func TestStateBelongsToTheVMThatMadeIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		name, id string
		inherits bool
	}{
		"from an image": {"worker-2", "2", false},
		"recreated":     {"spot-sim", "2", true},
		"renamed":       {"worker-2", "1", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := harness.NewMachineWithQuickDisk(t, withUndo(baked))
			m.Metadata.Set(gce.ID, "1")
			id := m.Preempt().ID
			m.Reboot()
			m.Metadata.Set(gce.ID, c.id)
			m.Metadata.Delete(gce.Name) // the server is slow to say who this is
			daemon := m.Daemon()
			if !c.inherits && (m.Status().LastEvent != nil || strings.Contains(m.Metrics(), "checkpoint_age_seconds{")) {
				t.Error("the state was shown before it was known whose it is")
			}
			m.Metadata.Set(gce.Name, c.name)
			harness.Eventually(t, "the VM's name", func() bool { return m.Status().Instance.Known() })
			if c.inherits {
				awaitSettled(t, m)
			}
			doctor := m.Start("doctor")
			doctor.Wait()
			for what, shows := range map[string]bool{
				"report":         strings.Contains(m.Run(0, "report", "--all", "--json").Stdout.String(), id),
				"doctor":         !strings.Contains(doctor.Stdout.String(), "never timed"),
				"status":         m.Status().LastEvent != nil,
				"the last event": strings.Contains(m.Metrics(), "last_event_time_seconds{"),
				"the ledger":     strings.Contains(m.Metrics(), "checkpoint_age_seconds{"),
				"the log":        strings.Contains(daemon.Stderr.String(), id),
				"the resume":     resumedOn(m) != "",
			} {
				if shows != c.inherits {
					t.Errorf("the old event is in %s: %v", what, shows)
				}
			}
			daemon.Stop(syscall.SIGTERM)
			harness.WantText(t, m.Run(0, "report", "--any-vm", "--json").Stdout.String(), id)
			harness.Must(t, m.Metadata.Close())
			harness.WantText(t, m.Run(0, "report", "--json").Stdout.String(), id)
		})
	}
}

func TestAnEventWithNoNameIsTakenByTheFirstVMThatLearnsItsOwn(t *testing.T) {
	t.Parallel()
	m := harness.NewMachineWithQuickDisk(t, withUndo(baked))
	m.Metadata.Delete(gce.Name)
	m.Preempt()
	m.Reboot()
	m.Metadata.Set(gce.Name, "worker-1")
	daemon := m.Daemon()
	awaitSettled(t, m)
	awaitRecord(t, m, "worker-1", 1)
	harness.Eventually(t, "the ledger's name", func() bool { return filesWith(t, "worker-1", filepath.Join(m.StateDir, "checkpoints")) != nil })
	daemon.Stop(syscall.SIGTERM)
	m.Metadata.Set(gce.Name, "worker-2")
	m.Metadata.Set(gce.ID, "2")
	if report := m.Run(0, "report").Stdout.String(); report != "" || resumedOn(m) != "queue" {
		t.Errorf("resumed %q, and the next VM reports %s", resumedOn(m), report)
	}
}
