// Package pause holds running processes still for a moment, in a way that they
// and their shell cannot see, and that ends by itself if the agent dies or hangs.
//
// A child of the agent, the tracer, interrupts their threads with ptrace. SIGSTOP
// would make a shell report the job as stopped, and would outlast the agent.
package pause

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"spot-agent/internal/proc"
)

// startTimeout is how long a new tracer may take to say that it is ready.
const startTimeout = 30 * time.Second

// ErrLapsed says that the processes went on before Resume was called.
var ErrLapsed = errors.New("the pause had ended by itself")

var errTracerGone = errors.New("the process that holds the pause has ended")

// Pauser holds one pause at a time.
type Pauser struct {
	mu       sync.Mutex
	tracer   *os.Process // nil once it has gone
	requests io.WriteCloser
	replies  <-chan reply
	closed   bool

	// began is zero between pauses. held and ended are what Resume says of the last one.
	began time.Time
	limit time.Duration
	held  time.Duration
	ended error
}

// Start does everything slow ahead of time, so that it does not count towards a pause.
func Start() (*Pauser, error) {
	p := new(Pauser)
	if err := p.startTracer(context.Background()); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Pauser) startTracer(ctx context.Context) error {
	// In a session of its own, a Ctrl-Z that stops the agent does not stop it.
	child := &exec.Cmd{Path: "/proc/self/exe", Args: []string{tracerName}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	requests, err := child.StdinPipe()
	if err != nil {
		return fmt.Errorf("preparing a pause: %v", err)
	}
	answers, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		_ = requests.Close()
		return fmt.Errorf("preparing a pause: %v", err)
	}
	replies := make(chan reply, 2) // room for a pause and its end, which nobody may wait for
	go func() {
		decodeInto(replies, answers)
		_ = child.Wait()
	}()
	p.tracer, p.requests, p.replies = child.Process, requests, replies
	if _, err := p.receive(ctx, startTimeout); err != nil {
		p.dropTracer()
		return fmt.Errorf("preparing a pause: %w", err)
	}
	return nil
}

// Pause returns once no thread of the processes, or with withChildren of any process
// below them, can write any more. They go on at Resume, or limit after the call.
// After an error nothing is paused.
//
// It passes over a process that has ended, and one that is Exempt, which may go on writing. Only an
// ancestor of the agent is held if it is named, and then without its children.
func (p *Pauser) Pause(ctx context.Context, processes []proc.Process, withChildren bool, limit time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return os.ErrClosed
	case !p.began.IsZero():
		return errors.New("the last pause was not resumed")
	case limit <= 0:
		return errors.New("no time is left for a pause")
	}
	for first := time.Now(); ctx.Err() == nil; {
		if p.tracer == nil {
			if err := p.startTracer(ctx); err != nil {
				return err
			}
		}
		p.began, p.limit = time.Now(), limit
		p.send(request{Processes: processes, WithChildren: withChildren, Limit: limit})
		answer, err := p.receive(ctx, limit+2*killGrace)
		if err == nil && answer.Failure == "" {
			return nil
		}
		if err == nil {
			p.began, p.held, p.ended, err = time.Time{}, answer.Held, nil, errors.New(answer.Failure)
		} else {
			p.resume(1)
		}
		if !answer.Busy && !errors.Is(err, errTracerGone) || time.Since(first) >= limit {
			return err
		}
		// By chance, so that two pauses which each hold a part of the job do not meet again.
		select {
		case <-time.After(time.Millisecond + rand.N(10*time.Millisecond)):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// Resume lets the processes go on, and says how long they were held. Its error is
// ErrLapsed if they had gone on already. A second call gives the same answer.
func (p *Pauser) Resume() (held time.Duration, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.began.IsZero() {
		p.resume(0)
	}
	return p.held, p.ended
}

// resume first reads past the replies that earlier requests are still owed.
func (p *Pauser) resume(owed int) {
	p.send(request{})
	var answer reply
	var err error
	for ; owed >= 0 && err == nil; owed-- {
		answer, err = p.receive(context.Background(), max(0, p.limit-time.Since(p.began))+2*killGrace)
	}
	if err != nil {
		answer = reply{Held: min(time.Since(p.began), p.limit), Lapsed: true}
	}
	p.began, p.held, p.ended = time.Time{}, answer.Held, nil
	if answer.Lapsed {
		p.ended = ErrLapsed
	}
}

// Close ends a pause that still lasts, and the tracer.
func (p *Pauser) Close() {
	_, _ = p.Resume()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	_ = p.requests.Close()
}

// send leaves it to receive to find that the tracer has gone.
func (p *Pauser) send(r request) { _ = json.NewEncoder(p.requests).Encode(r) }

func (p *Pauser) receive(ctx context.Context, patience time.Duration) (reply, error) {
	if p.tracer == nil {
		return reply{}, errTracerGone
	}
	select {
	case answer, ok := <-p.replies:
		if ok {
			return answer, nil
		}
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	case <-time.After(patience):
	}
	p.dropTracer()
	return reply{}, errTracerGone
}

// dropTracer kills the tracer, upon which the kernel lets go of all that it held.
func (p *Pauser) dropTracer() {
	if p.tracer != nil {
		_ = p.tracer.Kill()
		p.tracer = nil
	}
}
