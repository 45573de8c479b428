// Package keeper is `spot-agent job exec`: it sees one job through on one VM. It restores the job's
// folder, starts or thaws the command, starts it again when it has only been interrupted, and has
// the result uploaded. The daemon does all saving, and tells the keeper of each turn.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/job/runner"
)

// Exit statuses, beside the job's own.
const (
	// ExitRefused is for a job that cannot start, or that another VM carries on.
	ExitRefused = 1
	// ExitTryAgain is EX_TEMPFAIL, as after a restore that failed. The unit starts the keeper again.
	ExitTryAgain = 75
	// ExitStopped is a shell's for SIGTERM.
	ExitStopped = 143
)

// Options say which job to keep.
type Options struct {
	Config  *config.Config
	Job     *job.Job
	Version string
	Log     logrus.FieldLogger
	// Stdout and Stderr get the job's.
	Stdout, Stderr io.Writer
	// Orders add to those that are stored.
	Orders job.Orders
	// Kill ends the job with no save.
	Kill context.Context
}

type keeper struct {
	Options
	stateDir  string
	daemonLog logrus.FieldLogger
	vm        event.Instance
	// stop is for the socket's route.
	stop context.CancelFunc
	// news holds a token after each turn's beginning and end.
	news chan struct{}

	isTakingOver atomic.Bool
	// writing is held while state goes to the disk, which a notice must not wait for.
	writing sync.Mutex
	// glancing is the goroutine that notes what make is writing.
	glancing sync.WaitGroup
	isMaking atomic.Bool
	// cutShort has the targets that were at work when this run got SIGTERM.
	cutShort atomic.Pointer[map[string]bool]
	// wasRestored says that the folder has come from the store.
	wasRestored bool
	// inFolder guards dir, and each write to it.
	inFolder sync.Mutex
	dir      *jobdir.Dir
	// mu guards the rest. Only the main goroutine sets record and run.
	mu     sync.Mutex
	state  job.State
	record jobdir.Record
	run    *runner.Run
	turns  map[string]turn
	asks   askHistory
	// lastAsk is the ID of the latest turn that asks.
	lastAsk string
	// recordTried is closed after the first try at recording the job's end, and isRecorded set once that has worked.
	recordTried chan struct{}
	isRecorded  bool
	// replacedBy says which VM has taken over, if one has.
	replacedBy string

	isStopping, diesOfAsks, isResultKept bool
}

// ending is why a keeper exits before the job has finished.
type ending struct {
	phase  job.Phase
	status int
	cause  string
}

func (e *ending) Error() string { return e.cause }

// Exec returns the status to exit with. Ending ctx saves the job and stops it.
func Exec(ctx context.Context, options Options) (status int, err error) {
	k := &keeper{Options: options, stateDir: string(options.Config.StateDir), news: make(chan struct{}, 1), turns: map[string]turn{}, recordTried: make(chan struct{})}
	k.daemonLog, k.Log = k.Log, k.Log.WithField("job", k.Job.Name())
	ctx, k.stop = context.WithCancel(ctx)
	defer k.stop()
	if err := k.Job.MissingAttribute(); err != nil {
		return ExitTryAgain, fmt.Errorf("job %s is not started: %w", k.Job.Name(), err)
	}
	unlock, err := k.lock()
	if err != nil {
		return ExitRefused, err
	}
	defer unlock()
	k.vm = control.Identify(ctx, string(k.Config.RuntimeDir))
	k.state = k.Job.State(k.stateDir, k.vm)
	k.takeOrders()
	if k.hasFinishedHere() {
		k.sayFinished()
		return 0, nil
	}
	closeSocket, err := k.listen()
	if err != nil {
		return ExitRefused, err
	}
	defer closeSocket()
	k.enter(job.Starting, "")
	defer k.keepWatched()()
	defer k.glancing.Wait()

	status, err = k.keep(ctx)
	if err == nil {
		return status, nil
	}
	end, isKnown := errors.AsType[*ending](err)
	if !isKnown && ctx.Err() != nil {
		end = &ending{job.Stopped, ExitStopped, ""}
	} else if !isKnown {
		end = &ending{job.Refused, ExitRefused, err.Error()}
	}
	if k.enter(end.phase, end.cause); end.phase == job.Stopped {
		k.Log.Info("the job is stopped, and has not finished")
		return end.status, nil
	}
	return end.status, fmt.Errorf("job %s: %w", k.Job.Name(), end)
}

func (k *keeper) keep(ctx context.Context) (status int, err error) {
	if err := k.awaitCalm(ctx); err != nil {
		return 0, err
	}
	if err := k.arrive(ctx); err != nil {
		return 0, err
	}
	switch finished := k.record.Finished; {
	case finished == nil:
		if status, err = k.runToEnd(ctx); err != nil {
			return 0, err
		}
		return status, k.finish(ctx, status)
	case k.state.OwesEnd && k.record.Holder == k.state.Holder:
		k.Log.Info("the job has finished, and its result is still to be saved")
		return finished.Status, k.finish(ctx, finished.Status)
	default:
		k.conclude(finished.Status, "")
		k.sayFinished()
		return 0, nil
	}
}

// lock keeps a second keeper of the job away.
func (k *keeper) lock() (unlock func(), err error) {
	dir, err := confine.MkdirWritable(k.Job.SocketDir())
	if err != nil {
		return nil, fmt.Errorf("cannot use runtime_dir; try sudo, or set it and state_dir to folders of this user: %w", err)
	}
	defer dir.Close()
	file, err := confine.OpenFile(filepath.Join(k.Job.SocketDir(), "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("job %s is running already: see `spot-agent job list`", k.Job.Name())
	}
	return func() { _ = file.Close() }, nil
}

func (k *keeper) takeOrders() {
	k.Orders = k.Job.Orders(k.stateDir).With(k.Orders)
	if k.Orders.IsStopped {
		k.changeOrders(func(o *job.Orders) { o.IsStopped = false })
	}
}

func (k *keeper) changeOrders(change func(*job.Orders)) {
	stored := k.Job.Orders(k.stateDir)
	changed := stored
	if change(&changed); changed != stored {
		if err := k.Job.SetOrders(k.stateDir, changed); err != nil {
			k.Log.WithError(err).Warn("cannot write to state_dir")
		}
	}
}

// hasFinishedHere needs no store. It holds once the folder is cleared away, but not after a rollback.
func (k *keeper) hasFinishedHere() bool {
	if k.Orders.Again || k.state.Phase != job.Finished && (k.state.Phase != job.Failed || k.Orders.Retry) {
		return false
	}
	dir, err := jobdir.Open(k.Job.Folder(), k.Job.Name())
	if err != nil {
		return true
	}
	defer dir.Close()
	record, _ := dir.Record()
	return record.Starts == 0 || record.Finished != nil
}

func (k *keeper) sayFinished() {
	fmt.Fprintln(k.Stdout, k.state.AlreadyFinished())
}

// enter changes the phase, and tells the disk.
func (k *keeper) enter(phase job.Phase, detail string) {
	k.change(!phase.IsLive(), func(s *job.State) { s.Phase, s.Detail, s.Since = phase, detail, time.Now().UTC() })
	if phase == job.Running || !phase.IsLive() {
		k.tellFleet(0)
	}
}

// tellFleet has the job's state sent to `report_to`, and waits so long for it to arrive.
func (k *keeper) tellFleet(wait time.Duration) {
	if k.Config.ReportTo != "" {
		control.TellOfJob(k.Kill, string(k.Config.RuntimeDir), wait)
	}
}

// change does not fail: the job matters more than what this VM remembers of it.
func (k *keeper) change(sync bool, change func(*job.State)) {
	k.writing.Lock()
	defer k.writing.Unlock()
	k.mu.Lock()
	change(&k.state)
	state := k.state
	k.mu.Unlock()
	if err := k.Job.SetState(k.stateDir, state, sync); err != nil {
		k.Log.WithError(err).Warn("cannot write to state_dir")
	}
}
