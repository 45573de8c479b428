package keeper

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"syscall"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/job"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/job/runner"
	"spot-agent/internal/proc"
	"spot-agent/internal/socket"
)

// A smaller transfer says more of the time that it takes to begin than of its rate.
const leastMeasured = 32 << 20

// turn is one that the daemon has begun.
type turn struct {
	job.Beginning
	// holdsResult says that it began after the job's end was recorded.
	holdsResult bool
}

func (k *keeper) listen() (closeSocket func(), err error) {
	listener, err := socket.Listen(k.Job.SocketDir())
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	route(mux, job.LookRoute, func(context.Context, struct{}) (job.Live, error) { return k.look(), nil })
	route(mux, job.BeginRoute, k.beginTurn)
	route(mux, job.RequestsRoute, k.noteRequests)
	route(mux, job.EndRoute, k.endTurn)
	route(mux, job.FreezeRoute, k.freeze)
	route(mux, job.TerminateRoute, k.endJob)
	route(mux, job.StopRoute, func(context.Context, struct{}) (none struct{}, _ error) { k.stop(); return none, nil })
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }, nil
}

func route[Request, Answer any](mux *http.ServeMux, name string, handle func(context.Context, Request) (Answer, error)) {
	socket.Route(mux, name, func(ctx context.Context, request Request, send func(any)) error {
		answer, err := handle(ctx, request)
		if err == nil {
			send(answer)
		}
		return err
	})
}

func (k *keeper) look() job.Live {
	k.mu.Lock()
	live, run := job.Live{Status: k.state.Status, Subject: k.Job.Subject(), IsStopping: k.isStopping, DiesOfAsks: k.diesOfAsks, IsTakingOver: k.isTakingOver.Load(), IsMaking: k.isMaking.Load()}, k.run
	k.mu.Unlock()
	if live.Phase == job.Running {
		if live.Init = run.Init; !k.Job.Freeze {
			live.Process = withoutWrappers(run.PID, k.Job.Signal())
		}
	}
	return live
}

// withoutWrappers passes a shell that only waits for one program, and would die of the signal.
func withoutWrappers(pid int, signal syscall.Signal) int {
	for {
		p, err := proc.Find(pid)
		if err != nil || signal == 0 || !slices.Contains([]string{"sh", "dash", "bash"}, p.Executable()) || p.Catches(signal) {
			return pid
		}
		children := proc.ListChildren()[pid]
		if len(children) != 1 {
			return pid
		}
		pid = children[0].PID
	}
}

func (k *keeper) beginTurn(ctx context.Context, b job.Beginning) (job.Live, error) {
	defer async.Nudge(k.news)
	k.mu.Lock()
	phase, t := k.state.Phase, turn{Beginning: b}
	if k.asks.isInEvent = k.asks.isInEvent || b.IsEnding(); b.Asks && (b.IsEnding() || !k.diesOfAsks) && phase == job.Running {
		k.asks.begin(b.IsEnding())
		k.lastAsk = b.ID
	}
	if phase != job.Finishing {
		k.turns[b.ID] = t
	}
	k.mu.Unlock()
	switch {
	case phase == job.Finishing:
		if _, isTried := async.Receive(ctx, k.recordTried); !isTried {
			return job.Live{}, ctx.Err()
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		t.holdsResult = k.isRecorded
		k.turns[b.ID] = t
		return job.Live{Status: k.state.Status, Subject: k.Job.Subject(), HasResult: t.holdsResult}, nil
	case phase.IsLive() && phase != job.Starting:
		// The notice does not wait for a slow disk. Without the note, the next VM takes it for no notice.
		async.Within(50*time.Millisecond, func() {
			if dir := k.ownDir(); b.IsLeaving() {
				_ = dir.NoteLeft(string(b.Reason))
			}
		})
	}
	return k.look(), nil
}

func (k *keeper) noteRequests(_ context.Context, files []string) (none struct{}, _ error) {
	k.change(true, func(s *job.State) {
		s.Requests = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Requests, files))))
	})
	return none, nil
}

func (k *keeper) endTurn(_ context.Context, end job.Ending) (none struct{}, _ error) {
	k.change(false, func(s *job.State) {
		if end.ID == k.lastAsk {
			k.asks.end(time.Now(), end.WasAsked, end.WasAnswered)
		}
		k.isResultKept, k.replacedBy = k.isResultKept || k.turns[end.ID].holdsResult && end.IsKept, cmp.Or(k.replacedBy, end.ReplacedBy)
		if delete(k.turns, end.ID); !end.SavedAt.IsZero() {
			s.LastSave = end.SavedAt.UTC()
		}
		if end.Sent >= leastMeasured {
			s.UploadRate = float64(end.Sent) / end.Elapsed.Seconds()
		}
	})
	async.Nudge(k.news)
	return none, nil
}

// currentRun is nil before the first start.
func (k *keeper) currentRun() *runner.Run {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.run
}

var errNotStarted = errors.New("the job has not started")

func (k *keeper) freeze(ctx context.Context, request job.FreezeRequest) (result freeze.Result, err error) {
	run := k.currentRun()
	if run == nil || !k.Job.Freeze {
		return result, errors.New("the job was started without `freeze`: stop it, and start it again")
	}
	k.mu.Lock()
	k.asks.dumps++
	k.mu.Unlock()
	result, err = run.Freeze(context.WithoutCancel(ctx), request.IsFinal, request.Limit)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.asks.dumps = max(k.asks.dumps-1, 0); err != nil && k.run == run {
		k.asks.dumpFailed = time.Now()
	} else if result.NewBytes >= max(leastMeasured, result.Bytes/2) { // any page may change by the next
		k.state.DumpRate = float64(result.Bytes) / result.Took.Seconds()
	}
	return result, err
}

func (k *keeper) endJob(ctx context.Context, grace time.Duration) (runner.Exit, error) {
	run := k.currentRun()
	if run == nil {
		return runner.Exit{}, errNotStarted
	}
	k.mu.Lock()
	k.asks.isTerminated = true
	k.mu.Unlock()
	k.sendSIGTERM(run, grace)
	if _, hasEnded := async.Receive(ctx, run.Done); !hasEnded {
		return runner.Exit{}, ctx.Err()
	}
	k.glancing.Wait() // its note must not be uploaded if make has tidied
	return run.Exit, nil
}

// hasTurns leaves out those of a daemon that has died.
func (k *keeper) hasTurns() bool {
	const afterCut = 5 * time.Second
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, t := range k.turns {
		if _, err := proc.Find(t.Daemon); err != nil || time.Since(t.Deadline) > afterCut {
			delete(k.turns, id)
		}
	}
	return len(k.turns) > 0
}

func (k *keeper) awaitTurns(ctx context.Context) error {
	for k.hasTurns() && ctx.Err() == nil && k.Kill.Err() == nil {
		async.Await(ctx, k.news, time.Now().Add(calmPoll))
	}
	return errors.Join(ctx.Err(), k.Kill.Err())
}

func (k *keeper) isInEvent() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.asks.isInEvent
}

func (k *keeper) whoHasTakenOver() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.replacedBy
}
