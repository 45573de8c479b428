// Package demo shows the whole job on any Linux machine: the real agent, the
// simulator, and workloads of its own.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"text/tabwriter"
	"time"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon"
	"spot-agent/internal/job"
	"spot-agent/internal/simulator"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/logging"
	"spot-agent/internal/ui/timeline"
	"spot-agent/shutdown"
	"spot-agent/watcher/gce"
)

// preemptAt falls between two of the job's own saves.
const preemptAt = 135

// Both VMs have this config. The budget is short so that the bars are long enough to see.
const configText = `budget: 8s
os_reserve: 2s
state_dir: state
runtime_dir: run
listen: 127.0.0.1:0
handlers:
  - name: job
    type: job
    run: [%q, demo, ` + JobCommand + `, .]
    dir: work
    signal: SIGUSR1
    until: {file: work/` + checkpointName + `}
    upload: %q
  - name: web
    type: drain
    delay: 500ms
    until: {connections: %d}
  - name: disk
    type: flush
    paths: [work]
`

// stage holds the VMs, each in a folder, and a folder that stands for their bucket.
type stage struct {
	out       io.Writer
	dir, self string
	web       *web
	// metadata and config are those of the VM that runs now.
	metadata *simulator.Server
	config   string
	agent    *daemon.Daemon
}

// Run plays the demo. It sets GCE_METADATA_HOST for the whole process.
func Run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "spot-agent-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &stage{out: out, dir: dir}
	if s.self, err = os.Executable(); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(filepath.Join(dir, "bucket"), 0o700), os.Mkdir(filepath.Join(dir, "twin"), 0o700)); err != nil {
		return err
	}
	if s.web, err = startWeb(); err != nil {
		return err
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	if err = s.play(running); ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

// boot makes a VM with an empty disk, and starts its agent.
func (s *stage) boot(ctx context.Context, name string) (cutPower func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	metadata := simulator.New()
	metadata.Set(gce.Name, name)
	go func() { _ = metadata.Serve(listener) }()
	s.metadata, s.config = metadata, filepath.Join(s.dir, name, "config.yaml")
	text := fmt.Appendf(nil, configText, s.self, "file://"+filepath.Join(s.dir, "bucket"), s.web.port())
	err = errors.Join(os.Setenv("GCE_METADATA_HOST", listener.Addr().String()), os.Mkdir(filepath.Dir(s.config), 0o700), os.WriteFile(s.config, text, 0o600))
	cfg, loadErr := config.Load(s.config)
	if err = cmp.Or(err, loadErr); err != nil {
		return nil, errors.Join(err, metadata.Close())
	}
	agent, stopped := daemon.New(daemon.Options{Config: cfg, Log: logging.Discard(), Isolated: true}), make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	go func() { stopped <- agent.Run(ctx) }()
	s.agent, cutPower = agent, sync.OnceFunc(func() { cancel(); <-stopped; _ = metadata.Close() })
	for range 1000 {
		if _, waiting := metadata.Requests(gce.Preempted); waiting > 0 && agent.Status().Listen != "" {
			return cutPower, nil
		}
		time.Sleep(5 * time.Millisecond)
	}
	cutPower()
	return nil, errors.New("the agent did not start")
}

// startJobs starts the job that the agent knows of, and its twin.
func (s *stage) startJobs(ctx context.Context) (protected, exposed *worker, err error) {
	if protected, err = startWorker(ctx, s.self, "job", "exec", "job", "--config", s.config); err == nil {
		exposed, err = startWorker(ctx, s.self, "demo", JobCommand, filepath.Join(s.dir, "twin"))
	}
	return protected, exposed, err
}

func (s *stage) play(ctx context.Context) error {
	fmt.Fprintf(s.out, "1. A simulated Spot VM serves slow web requests and runs a job of %d steps.\n", totalSteps)
	fmt.Fprintf(s.out, "   The job saves every %d steps. A twin of it runs with no agent.\n\n", saveEvery)
	cutFirst, err := s.boot(ctx, "vm-1")
	if err != nil {
		return err
	}
	defer cutFirst()
	s.web.balance(ctx, "http://"+s.agent.Status().Listen+"/ready")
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
	cutFirst()

	fmt.Fprint(s.out, "\n3. The VM is deleted with its disk. A second VM boots, and carries the job on from the bucket.\n")
	fmt.Fprint(s.out, "   The twin is luckier, and gets its disk back.\n\n")
	if err := os.RemoveAll(filepath.Dir(s.config)); err != nil {
		return err
	}
	cutSecond, err := s.boot(ctx, "vm-2")
	if err != nil {
		return err
	}
	defer cutSecond()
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
	status := s.agent.Status()
	if len(status.Jobs) == 0 {
		return errors.New("the demo fell short")
	}
	fmt.Fprintf(s.out, "\n   On %s the job is %s.\n", status.Instance.Name, status.Jobs[0].Describe())
	fmt.Fprintf(s.out, "   Web requests that failed: %d\n", s.web.failed.Load())
	if report == nil || report.FellShort() || resumed.first != protected.last || resumed.last != redone.last || status.Jobs[0].Phase != job.Finished {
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
