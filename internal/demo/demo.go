// Package demo shows the whole job on any Linux machine: the real agent, the
// simulator, and workloads of its own.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon"
	"spot-agent/internal/simulator"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/logging"
	"spot-agent/internal/ui/timeline"
	"spot-agent/shutdown"
	"spot-agent/watcher/gce"
)

// preemptAt falls between two of the job's own saves.
const preemptAt = 135

// The budget is short so that the bars are long enough to see.
const configText = `budget: 8s
os_reserve: 2s
state_dir: state
runtime_dir: run
listen: 127.0.0.1:0
handlers:
  - name: job
    type: checkpoint
    signal: SIGUSR1
    process: {pidfile: protected/` + pidfileName + `}
    until: {file: protected/` + checkpointName + `}
  - name: web
    type: drain
    delay: 500ms
    until: {connections: %d}
  - name: disk
    type: flush
    paths: [protected]
`

// stage is the simulated VM.
type stage struct {
	out      io.Writer
	dir      string
	metadata *simulator.Server
	web      *web
	agent    *daemon.Daemon
}

// Run plays the demo. It sets GCE_METADATA_HOST for the whole process.
func Run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "spot-agent-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &stage{out: out, dir: dir, metadata: simulator.New()}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = s.metadata.Serve(listener) }()
	defer s.metadata.Close()
	if err := os.Setenv("GCE_METADATA_HOST", listener.Addr().String()); err != nil {
		return err
	}
	if s.web, err = startWeb(); err != nil {
		return err
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	stopped, err := s.startAgent(running)
	if err != nil {
		return err
	}
	err = s.play(running)
	cancel()
	<-stopped
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

func (s *stage) startAgent(ctx context.Context) (stopped <-chan error, err error) {
	path := filepath.Join(s.dir, "config.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, configText, s.web.port()), 0o600); err != nil {
		return nil, err
	}
	cfg, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	s.agent = daemon.New(daemon.Options{Config: cfg, Log: logging.Discard(), Isolated: true})
	done := make(chan error, 1)
	go func() { done <- s.agent.Run(ctx) }()
	for range 1000 {
		if _, waiting := s.metadata.Requests(gce.Preempted); waiting > 0 && s.agent.Status().Listen != "" {
			s.web.balance(ctx, "http://"+s.agent.Status().Listen+"/ready")
			return done, nil
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil, errors.New("the agent did not start")
}

// startJobs starts the job that the agent knows of, and its twin.
func (s *stage) startJobs(ctx context.Context) (protected, exposed *worker, err error) {
	if protected, err = startWorker(ctx, filepath.Join(s.dir, "protected")); err == nil {
		exposed, err = startWorker(ctx, filepath.Join(s.dir, "exposed"))
	}
	return protected, exposed, err
}

func (s *stage) play(ctx context.Context) error {
	fmt.Fprintf(s.out, "1. A simulated Spot VM serves slow web requests and runs a job of %d steps.\n", totalSteps)
	fmt.Fprintf(s.out, "   The job saves every %d steps. A twin of it runs with no agent.\n\n", saveEvery)
	protected, exposed, err := s.startJobs(ctx)
	if err != nil {
		return err
	}
	protected.follow(preemptAt)
	inFlight := s.web.inFlight.Load()
	fmt.Fprintf(s.out, "2. Preempted at step %d, with %s in flight.\n\n", protected.last.Step, humanize.Count(int(inFlight), "request"))
	s.metadata.Preempt()
	exposed.cutPower() // nothing holds the OS still for this one
	report := s.watchEvent(ctx)
	protected.cutPower()
	s.web.cutPower()

	fmt.Fprint(s.out, "\n3. The power is cut. The VM comes back, and both jobs start again.\n\n")
	resumed, redone, err := s.startJobs(ctx)
	if err != nil {
		return err
	}
	resumed.follow(totalSteps + 1)
	redone.follow(totalSteps + 1)
	table := tabwriter.NewWriter(s.out, 0, 0, 3, ' ', 0)
	row := func(label string, with, without any) { fmt.Fprintf(table, "   %s\t%v\t%v\n", label, with, without) }
	row("", "with spot-agent", "with no agent")
	row("stopped at step", protected.last.Step, exposed.last.Step)
	row("resumed from step", resumed.first.Step, redone.first.Step)
	row("steps lost", protected.last.Step-resumed.first.Step, exposed.last.Step-redone.first.Step)
	row(fmt.Sprintf("primes below %d", totalSteps*numbersPerStep), resumed.last.Primes, redone.last.Primes)
	_ = table.Flush()
	fmt.Fprintf(s.out, "\n   Web requests that failed: %d\n", s.web.failed.Load())
	if report == nil || report.FellShort() || resumed.first != protected.last || resumed.last != redone.last {
		return errors.New("the demo fell short")
	}
	return nil
}

// watchEvent returns nil if ctx ends before the handlers have.
func (s *stage) watchEvent(ctx context.Context) (ended *event.Report) {
	view := timeline.NewView(s.out)
	defer view.Close()
	s.agent.Await(ctx, func(state shutdown.State) bool {
		if state.Report != nil {
			view.Update(state.Report)
		}
		if state.Phase == shutdown.Ended {
			ended = state.Report
		}
		return ended != nil
	})
	return ended
}
