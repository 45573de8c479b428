//go:build !race

package alive

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/test/internal/harness"
)

// play runs one seed's VMs, one after another, and then restores all that the store has kept.
func play(t *testing.T, s scenario, top string, covered coverage) {
	b, told := newBucket(t), &story{began: time.Now()}
	o := &oracle{scenario: s, t: t, covered: covered, all: map[string]commit{}}
	defer func() {
		if t.Failed() || *tellsStory {
			t.Logf("job: %+v\nconfig: %s\ndisk: %d, own PIDs: %t\n%s", s.Job, s.handler(places{Data: "data"}, bucketURL), s.DiskSize, s.HasOwnPIDs, told)
		}
	}()
	covered.addScenario(s)
	var v *vm
	for i, life := range s.VMs {
		if !life.HasSameDisk {
			v = nil
		}
		v = boot(t, s, i+1, top, b, v)
		restore := v.Run(0, "restore")
		restored := readFolder(v.places.Data)
		told.add(time.Now(), "VM %d boots (same disk: %t): %s%v", v.number, life.HasSameDisk, &restore.Stdout, restored)
		if o.judgeRestore(restored, life.HasSameDisk); t.Failed() {
			return
		}

		v.live(life.Incidents)
		j := readJournal(v.places)
		runs, disk := v.runs(j), readFolder(v.places.Data)
		told.addBoot(s.Job, j, runs, v.commits, disk)
		covered.addIncidents(j)
		if o.judgeBoot(j, runs, v.commits, disk); t.Failed() {
			return
		}
	}
	v = boot(t, s, len(s.VMs)+1, top, b, nil)
	for _, id := range b.kept {
		to := filepath.Join(v.places.Outside, id)
		if harness.Start(t, v.Command(harness.Binary(), "restore", "--from", bucketURL, "--checkpoint", id, "--to", to)).Wait() != 0 || !readFolder(to).equals(o.all[id].Files) {
			o.fail("restore", "checkpoint %s comes back as %v", id, readFolder(to))
		}
		covered.add("checkpoints", "restored at the end")
	}
}

func (o *oracle) judgeRestore(restored folder, isSameDisk bool) {
	steps := o.Job.steps(restored)
	defer func() { o.hasStateGoneBack = len(steps) > 0 && slices.Max(steps)-slices.Min(steps) > 1 }()
	if !isSameDisk {
		if o.covered.add("boots", "fresh disk"); !restored.equals(o.latest.Files) {
			o.fail("restore", "checkpoint %s comes back as %v", o.latest.ID, restored)
		}
		return
	}
	o.covered.add("boots", "same disk")
	o.judgeState("the disk after a restore", restored, time.Now())
}

// story is what a seed prints if it fails.
type story struct {
	began time.Time
	lines []entry
}

func (s *story) add(at time.Time, format string, args ...any) {
	s.lines = append(s.lines, entry{At: at, Text: fmt.Sprintf(format, args...)})
}

func (s *story) addBoot(h habits, j journal, runs []run, commits []commit, disk folder) {
	for _, e := range j {
		if e.What != jobLives && e.What != jobWorked && e.What != machineLags {
			s.add(e.At, "%v", e)
		}
	}
	for _, r := range runs {
		s.add(r.Ended, "  agent: %s", r.Text)
	}
	for _, c := range commits {
		s.add(c.At, "  store: %s (%s) at the steps %v: %v", c.ID, c.Reason, h.steps(c.Files), c.Files)
	}
	s.add(time.Now(), "the disk is left at the steps %v: %v", h.steps(disk), disk)
}

func (s *story) String() string {
	var text strings.Builder
	for _, line := range slices.SortedStableFunc(slices.Values(s.lines), func(a, b entry) int { return a.At.Compare(b.At) }) {
		fmt.Fprintf(&text, "%7.3f %s\n", line.At.Sub(s.began).Seconds(), line.Text)
	}
	return text.String()
}

// enterNamespaces gives a process that has its own PIDs a /proc to match.
func enterNamespaces(t *testing.T) {
	if os.Getpid() == 1 {
		harness.Must(t, unix.Mount("proc", "/proc", "proc", 0, ""))
	}
}
