//go:build !race

package alive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/store/gcs"
	"spot-agent/test/internal/harness"
)

// vm is one boot: a restore, and then the job and the agent until the power goes.
type vm struct {
	scenario
	*harness.Machine
	t       *testing.T
	number  int
	places  places
	link    *link
	journal journalWriter

	job *harness.Process
	// jobInput takes incidents, and jobHasEnded is closed once the journal says so.
	jobInput    *os.File
	jobHasEnded chan struct{}
	// agents has each that was started, the running one last.
	agents []*harness.Process
	// awaitsPause says that the agent is to be killed once it holds the job.
	awaitsPause bool
	// commits is set when the power is cut.
	commits []commit
}

// boot takes over the disk of earlier, unless that is nil.
func boot(t *testing.T, s scenario, number int, top string, b *bucket, earlier *vm) *vm {
	v := &vm{scenario: s, t: t, number: number, jobHasEnded: make(chan struct{})}
	disk := filepath.Join(top, "disk")
	if earlier != nil {
		v.Machine = earlier.Machine
		v.Reboot()
		harness.Must(t, os.RemoveAll(filepath.Join(disk, "ballast")))
	} else {
		v.Machine = harness.NewMachineWithQuickDisk(t, "")
		v.replaceDisk(disk)
	}
	v.places = places{Program: must(os.Executable()), Data: filepath.Join(disk, "data"), Outside: filepath.Join(filepath.Dir(v.StateDir), fmt.Sprint("boot-", number))}
	harness.Must(t, os.Mkdir(v.places.Outside, 0o755))
	v.journal = openJournal(v.places)
	link, server := b.connect(t)
	v.link, v.Env = link, append(v.Env, gcs.EmulatorEnv+"="+server.Host, "HOME="+v.Dir, "GOOGLE_APPLICATION_CREDENTIALS=")
	v.Configure("handlers:\n- " + s.handler(v.places, bucketURL))
	return v
}

func (v *vm) replaceDisk(disk string) {
	if v.number > 1 && v.DiskSize > 0 {
		harness.Must(v.t, unix.Unmount(disk, unix.MNT_DETACH))
	}
	harness.Must(v.t, errors.Join(os.RemoveAll(disk), os.Mkdir(disk, 0o755)))
	if v.DiskSize > 0 {
		harness.Must(v.t, unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("mode=755,size=", v.DiskSize)))
	}
}

// live plays the incidents, and returns once the power is cut.
func (v *vm) live(incidents []incident) {
	ctx, stop := context.WithCancel(v.t.Context())
	defer stop()
	go v.noteLags(ctx)
	v.startJob()
	v.startAgent()
	defer v.cutPower()
	for _, i := range incidents {
		over := time.Now().Add(i.After)
		if v.wait(over, func() bool { return false }); i.Kind == powerCut {
			return
		}
		v.suffer(i)
	}
	noticed := time.Now()
	v.wait(time.Now().Add(harness.Patience), func() bool {
		// An agent that is killed just as its handler ends may leave no word of that in any log.
		return v.hasLogged("handlers have ended") || len(v.agents) > 1 && time.Since(noticed) > 3*v.Config.Timeout
	})
	v.expectJobToGoOn()
}

func (v *vm) noteLags(ctx context.Context) {
	const nap = 100 * time.Millisecond
	for ctx.Err() == nil {
		began := time.Now()
		if time.Sleep(nap); time.Since(began) > nap+logDelay/4 {
			v.journal.note(entry{What: machineLags, Lag: time.Since(began) - nap})
		}
	}
}

func (v *vm) startJob() {
	began := time.Now()
	cmd := v.Command(v.places.Program, jobRole, string(must(json.Marshal(setup{v.Job, v.places, v.Config.Ask, v.number}))))
	input, output, err := os.Pipe()
	harness.Must(v.t, err)
	defer input.Close()
	cmd.Stdin, cmd.SysProcAttr, v.jobInput = input, &syscall.SysProcAttr{Setsid: true}, output
	v.job = harness.Start(v.t, cmd)
	go func() {
		defer close(v.jobHasEnded)
		for !v.job.Exited() {
			time.Sleep(40 * time.Millisecond)
		}
		v.journal.note(entry{What: jobEnded, Text: cmd.ProcessState.String()})
	}()
	harness.Eventually(v.t, "the job", func() bool { return v.job.Exited() || readJournal(v.places).has(jobIsReady) })
	// What a job has opened in the later half of its life counts as opened lately.
	time.Sleep(time.Since(began) + 50*time.Millisecond)
}

func (v *vm) startAgent() {
	v.journal.note(entry{What: agentStarts})
	v.agents = append(v.agents, v.Daemon("--log-format", "json"))
}

func (v *vm) agent() *harness.Process { return v.agents[len(v.agents)-1] }

func (v *vm) hasLogged(text string) bool {
	return slices.ContainsFunc(v.agents, func(agent *harness.Process) bool { return strings.Contains(agent.Stderr.String(), text) })
}

// wait looks out for a pause meanwhile, if the agent is to be killed in one.
func (v *vm) wait(over time.Time, isDone func() bool) {
	for time.Now().Before(over) && !isDone() {
		next := time.Now().Add(min(time.Until(over), 50*time.Millisecond))
		for v.awaitsPause && time.Now().Before(next) {
			if time.Sleep(2 * time.Millisecond); isStopped(fmt.Sprintf("/proc/%d/task/%[1]d/stat", v.job.PID())) {
				v.awaitsPause = false
				v.restartAgent("in a pause")
			}
		}
		time.Sleep(time.Until(next))
	}
}

func (v *vm) isPaused() bool {
	return slices.ContainsFunc(must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", v.job.PID()))), isStopped)
}

func isStopped(statFile string) bool {
	stat, _ := os.ReadFile(statFile)
	return bytes.Contains(bytes.ToLower(stat), []byte(") t "))
}

func (v *vm) suffer(i incident) {
	if i.Kind != agentIsKilled {
		v.journal.note(entry{What: i.Kind})
	}
	switch i.Kind {
	case jobIsKilled:
		v.killJob()
	case diskFills:
		v.fillDisk()
	case storeSlows:
		v.link.delay.Store(int64(i.Amount))
	case storeFails:
		v.link.isFailing.Store(true)
	case agentIsKilled:
		v.restartAgent("")
	case agentIsKilledLater:
		v.awaitsPause = true
	case notice:
		v.Metadata.Preempt()
	default:
		_ = json.NewEncoder(v.jobInput).Encode(i) // unless it has ended
	}
}

// fillDisk leaves room for a third of a save.
func (v *vm) fillDisk() {
	ballast := must(os.Create(filepath.Join(filepath.Dir(v.places.Data), "ballast")))
	defer ballast.Close()
	for size := int64(0); ; size = must(ballast.Stat()).Size() {
		var disk unix.Statfs_t
		harness.Must(v.t, unix.Statfs(v.places.Data, &disk))
		excess := int64(disk.Bavail)*disk.Bsize - int64(v.Job.Shards*v.Job.Size/3)
		if excess < disk.Bsize {
			return
		}
		_ = unix.Fallocate(int(ballast.Fd()), 0, size, max(disk.Bsize, excess/2)) // the job may have taken it meanwhile
	}
}

// restartAgent kills the agent alone, and not the processes that it has started.
func (v *vm) restartAgent(when string) {
	v.agent().Signal(syscall.SIGKILL)
	v.journal.note(entry{What: agentIsKilled, Text: when})
	v.expectJobToGoOn()
	v.agent().Wait()
	v.startAgent()
}

func (v *vm) expectJobToGoOn() {
	since := time.Now()
	harness.Eventually(v.t, "the job to go on", func() bool {
		time.Sleep(50 * time.Millisecond)
		return v.job.Exited() || !v.isPaused() && readJournal(v.places).between(since, never).has(jobLives)
	})
}

func (v *vm) killJob() {
	if !v.job.Exited() {
		_ = syscall.Kill(-v.job.PID(), syscall.SIGKILL)
	}
}

// cutPower kills the agent first, so that it sees nothing of the job's end.
func (v *vm) cutPower() {
	v.commits = v.link.cut()
	v.journal.note(entry{What: powerCut})
	if v.agent().Exited() {
		v.t.Error("the agent has exited")
	}
	v.agent().Signal(syscall.SIGKILL)
	v.killJob()
	v.agent().Wait()
	<-v.jobHasEnded
	if v.jobInput.Close(); v.job.Stderr.String() != "" {
		v.t.Fatalf("the job has a mistake: %s", &v.job.Stderr)
	}
}

// logDelay allows for the rounding of a run's length in the log, and for a line that comes late.
const logDelay = 300 * time.Millisecond

// run is one that the agent has logged the end of.
type run struct {
	// It began no earlier than Began, and ended no later than Ended.
	Began, Ended time.Time
	IsEvent      bool
	IsAsking     bool
	Result       event.Result
	Text         string
}

func (v *vm) runs(j journal) (runs []run) {
	for _, agent := range v.agents {
		for line := range strings.Lines(agent.Stderr.String()) {
			var said struct {
				Time                     time.Time
				Msg, Took, Detail, Error string
				Result                   event.Result
			}
			if json.Unmarshal([]byte(line), &said) != nil || said.Result == "" {
				continue
			}
			took := must(time.ParseDuration(said.Took))
			r := run{Began: said.Time.Add(-took - logDelay), Ended: said.Time.Add(time.Millisecond), IsEvent: said.Msg == "handler ended", Result: said.Result}
			r.Text = fmt.Sprintf("%s after %s: %s: %s%s", said.Msg, said.Took, said.Result, said.Error, said.Detail)
			for _, late := range j.between(r.Began, r.Ended.Add(time.Second)).of(machineLags) {
				r.Began = r.Began.Add(-2 * late.Lag)
			}
			if r.IsEvent {
				r.Began = j.first(notice).At
			}
			r.IsAsking = v.Config.Ask != "" && (r.IsEvent || strings.HasPrefix(said.Msg, "periodic") && !v.Job.ExitsWhenAsked)
			runs = append(runs, r)
		}
	}
	return runs
}
