package job

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/job/runner"
	"spot-agent/internal/ui/humanize"
)

const (
	// A dump takes dumpStart, and then writes to memory at dumpRate.
	dumpStart, dumpRate = time.Second, 600 << 20
	// trialSize is written to measure a disk that has had no large dump yet.
	trialSize = 64 << 20
	// tight is the share of its time above which a dump is at risk.
	tight = 0.8
	// CriuRemedy follows a probe that has failed.
	CriuRemedy = "install a criu that fits this kernel (apt install criu); it needs all the rights of root"
)

// Diagnose says whether the job would start, and be saved in time.
func (j *Job) Diagnose(ctx context.Context, host handlers.Host) []finding.Finding {
	status := j.Status(ctx, host.StateDir, host.Instance())
	findings := []finding.Finding{j.judgeStatus(status, host.StateDir)}
	if status.Phase == Finished || status.Phase == Failed {
		return findings
	}
	spec, err := j.Spec(host.StateDir, host.Instance(), 0)
	switch _, noCriu := freeze.FindCriu(); {
	case j.Freeze && noCriu != nil:
		findings = append(findings, finding.Failed("freeze", noCriu.Error(), CriuRemedy))
	case err != nil && j.Saver.Restore && status.Phase == New:
		findings = append(findings, finding.Warned("executable", humanize.Line(err.Error()), "correct `run`, unless the restore brings it"))
	case err != nil:
		findings = append(findings, finding.Failed("executable", humanize.Line(err.Error()), "correct `run`, `user` or `env`"))
	case j.Freeze:
		findings = append(findings, j.diagnoseFreeze(ctx, host, spec)...)
	}
	return append(findings, j.Saver.Diagnose(ctx, host)...)
}

func (j *Job) judgeStatus(status Status, stateDir string) finding.Finding {
	start := "run " + j.StartCommand("", "")
	switch text := status.Describe(); {
	case status.Phase == Refused:
		return finding.Failed("job", text, "mend that, and "+start)
	case status.Phase == Failed:
		return finding.Warned("job", text, "see its output, mend it, and run "+j.StartCommand("--retry", "--retry"))
	case status.Phase == Replaced:
		return finding.Warned("job", text, "nothing, unless the other VM has gone")
	case status.Phase == New, status.Phase == Stopped && !j.Orders(stateDir).IsStopped:
		return finding.Warned("job", text, "to have it run here, "+start)
	default:
		return finding.Passed("job", "%s", text)
	}
}

func (j *Job) diagnoseFreeze(ctx context.Context, host handlers.Host, spec runner.Spec) []finding.Finding {
	findings := []finding.Finding{finding.Of("freeze", Probe(ctx, spec.Credential), "criu froze and thawed a small job", CriuRemedy)}
	for _, warning := range j.Warnings(spec) {
		findings = append(findings, finding.Warned("freeze", warning, "keep it in "+j.Folder()))
	}
	if live, _ := j.Look(ctx); live.Init != 0 {
		findings = append(findings, j.predict(host, freeze.Memory(live.Init)))
	}
	return findings
}

// Warnings name the arguments of a job with `freeze` that are gone after a boot.
func (j *Job) Warnings(spec runner.Spec) (warnings []string) {
	for _, path := range j.temporaryArguments(spec.Args[1:]) {
		warnings = append(warnings, fmt.Sprintf("an argument lies in %s, which does not outlast the VM; the job has a /tmp and a /dev/shm of its own", path))
	}
	return warnings
}

func (j *Job) predict(host handlers.Host, memory int64) finding.Finding {
	state := j.State(host.StateDir, host.Instance())
	var disk unix.Statfs_t
	if err := unix.Statfs(j.Folder(), &disk); err == nil && int64(disk.Bavail)*disk.Bsize < memory {
		return finding.Failed("dump", fmt.Sprintf("its image takes about %s, and the disk of %s has %s free",
			humanize.Bytes(memory), j.Folder(), humanize.Bytes(int64(disk.Bavail)*disk.Bsize)), "make room, or use a larger disk")
	}
	rates := Rates{Dump: state.DumpRate, Upload: state.UploadRate, Uploads: j.Saver.Upload != ""}
	if rates.Dump == 0 {
		var err error
		if rates.Disk, err = measureDisk(j.Folder()); err != nil {
			return finding.Warned("dump", "cannot measure the disk: "+err.Error(), "run `spot-agent rehearse`")
		}
	}
	return rates.Judge(memory, host.Allowance)
}

// Rates are in bytes a second, and 0 where they are not known.
type Rates struct {
	// Dump is that of an earlier dump, up to its sync. Disk stands in for it.
	Dump, Disk, Upload float64
	Uploads            bool
}

// Judge holds the time that a job of this size takes to be saved against the time that it has.
func (r Rates) Judge(memory int64, allowance time.Duration) finding.Finding {
	const remedy = "use a faster disk or less memory, or create the VM with a 120s notice; until then a notice loses the work since the last image"
	at := func(rate float64) time.Duration { return time.Duration(float64(memory) / rate * float64(time.Second)) }
	perSecond := func(rate float64) string { return humanize.Rate(int64(rate), time.Second) }
	took := dumpStart
	var how string
	if r.Dump > 0 {
		took, how = took+at(r.Dump), "its last dump ran at "+perSecond(r.Dump)
	} else {
		took, how = took+at(dumpRate)+at(r.Disk), "the disk takes "+perSecond(r.Disk)
	}
	if r.Uploads && r.Upload > 0 {
		took, how = took+at(r.Upload), how+", and its last upload at "+perSecond(r.Upload)
	} else if r.Uploads {
		how += ", and its upload is not measured yet"
	}
	text := fmt.Sprintf("%s of memory takes about %s and has %s: %s", humanize.Bytes(memory), humanize.Duration(took), humanize.Duration(allowance), how)
	switch {
	case took > allowance:
		return finding.Failed("dump", text, remedy)
	case took.Seconds() > tight*allowance.Seconds():
		return finding.Warned("dump", text, remedy)
	case r.Uploads && r.Upload == 0 && memory > trialSize:
		return finding.Warned("dump", text, "run `spot-agent save`, which measures it")
	}
	return finding.Passed("dump", "%s", text)
}

// measureDisk writes a file with no name.
func measureDisk(folder string) (rate float64, err error) {
	found, err := confine.Resolve(folder+"/", confine.Write|confine.Enter)
	if err != nil {
		return 0, err
	}
	defer found.Close()
	trial, err := os.OpenFile(found.Pinned(), os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return 0, errors.Unwrap(err)
	}
	defer trial.Close()
	block := make([]byte, 1<<20)
	_, _ = rand.Read(block)
	began := time.Now()
	for written := 0; written < trialSize && err == nil; written += len(block) {
		_, err = trial.Write(block)
	}
	err = errors.Join(err, trial.Sync())
	return trialSize / time.Since(began).Seconds(), err
}
