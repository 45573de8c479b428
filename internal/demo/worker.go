package demo

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"syscall"
)

// worker is a running copy of Job, in a process of its own.
type worker struct {
	cmd *exec.Cmd
	// steps carries each report of progress, and is closed when the process ends.
	steps       chan progress
	first, last progress
}

// startWorker takes a command that runs Job, directly or through `job exec`.
func startWorker(ctx context.Context, program string, args ...string) (*worker, error) {
	w := &worker{cmd: exec.CommandContext(ctx, program, args...), steps: make(chan progress, totalSteps+1)}
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := w.cmd.StdoutPipe()
	if err == nil {
		err = w.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(w.steps)
		var p progress
		for reports := json.NewDecoder(output); reports.Decode(&p) == nil; {
			w.steps <- p
		}
		_ = w.cmd.Wait()
	}()
	var started bool
	if w.first, started = <-w.steps; !started {
		return nil, errors.New("the job did not start")
	}
	w.last = w.first
	return w, nil
}

// follow reads the job's progress until it reaches step or ends.
func (w *worker) follow(step int) {
	for p := range w.steps {
		if w.last = p; p.Step >= step {
			return
		}
	}
}

// cutPower ends the job as a power cut would, if it is still running.
func (w *worker) cutPower() {
	_ = w.cmd.Process.Kill()
	w.follow(totalSteps + 1)
}
