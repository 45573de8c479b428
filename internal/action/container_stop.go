package action

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/async"
	"spot-agent/internal/docker"
	"spot-agent/internal/turns"
)

const (
	// killMargin is the end of a stop's time, left for the engine to kill and report.
	killMargin = time.Second
	// deadlinePoll is how often a stop looks whether its cut has come forward.
	deadlinePoll = 100 * time.Millisecond
)

// initPrograms pass signals on from sigwait, which shows in no signal mask.
var initPrograms = []string{"docker-init", "tini", "dumb-init"}

// containerStop is the subject of `stop: {container}`.
type containerStop struct {
	*containers
	action *Action
}

func (c containerStop) running(ctx context.Context) error {
	_, s, err := c.find(ctx)
	return cmp.Or(err, s.absence())
}

func (c containerStop) list(ctx context.Context) (string, error) {
	_, s, err := c.find(ctx)
	if err != nil {
		return "", err
	}
	listed, err := json.Marshal(s)
	return string(listed), err
}

func recallSelection(listed string) (engine *docker.Engine, s selection, err error) {
	if json.Unmarshal([]byte(listed), &s) != nil {
		return nil, s, fmt.Errorf("the note of what was stopped is damaged: %q", listed)
	}
	return docker.Local(), s, nil
}

func (c containerStop) stop(ctx context.Context, turn *turns.Turn, listed string) error {
	engine, s, err := recallSelection(listed)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	left := namesOf(s.Found)
	turn.Progress("still stopping %s", strings.Join(left, ", "))
	errs := eachContainer(s.Found, func(i int) error {
		err := c.stopOne(ctx, turn, engine, s.Found[i])
		mu.Lock()
		defer mu.Unlock()
		left = slices.DeleteFunc(left, func(name string) bool { return name == s.Found[i].Name })
		turn.Progress("still stopping %s", strings.Join(left, ", "))
		return err
	})
	if absent := s.absence(); absent != nil && !c.action.optional {
		errs = append(errs, absent)
	}
	if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, turns.ErrUnconfirmed) }) {
		// Unwrapped, so that no milder cause among them sets the result.
		all := errors.New(errors.Join(errs...).Error())
		if slices.ContainsFunc(errs, isSpoiled) {
			return spoiled{all}
		}
		return all
	}
	turn.Progress("stopped %s", strings.Join(namesOf(s.Found), ", "))
	return errors.Join(errs...)
}

func (c containerStop) stopOne(ctx context.Context, turn *turns.Turn, engine *docker.Engine, container docker.Container) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	details, err := engine.Inspect(ctx, container)
	var await func() (int, error)
	if err == nil {
		await, err = engine.Watch(ctx, container)
	}
	if errors.Is(err, docker.ErrRemoved) {
		return turns.Unconfirmed("it was removed before its exit status could be read")
	} else if err != nil {
		return err
	}
	grace := graceOf(details, time.Until(turn.Deadline()))
	go killIfHurried(ctx, turn, time.Now().Add(grace), func() { _ = engine.Kill(ctx, container) })
	if err := engine.Stop(ctx, container, grace); err != nil && !errors.Is(err, docker.ErrRemoved) {
		cancel()
		_, _ = await()
		return err
	}
	status, err := await()
	if err != nil {
		return err
	}
	return c.judge(status, details)
}

// graceOf is all the time that is left, or the container's own limit if that is
// less. It is never none: the container is always asked before it is killed.
func graceOf(details docker.Details, left time.Duration) time.Duration {
	grace := (left - killMargin).Truncate(time.Second)
	if own := details.Config.StopTimeout; own != nil && *own >= 0 && *own < int(grace/time.Second) {
		grace = time.Duration(*own) * time.Second
	}
	return max(grace, time.Second)
}

// killIfHurried ends a grace early if a later signal brings the cut forward.
func killIfHurried(ctx context.Context, turn *turns.Turn, graceEnds time.Time, kill func()) {
	for first := turn.Deadline(); async.Sleep(ctx, deadlinePoll) == nil; {
		if cut := turn.Deadline(); cut.Before(first) && cut.Before(graceEnds.Add(killMargin)) && time.Until(cut) < killMargin {
			kill()
			return
		}
	}
}

// judge reads an exit status, since the engine calls every stop a success.
func (c containerStop) judge(status int, details docker.Details) error {
	asked, evidence := stopSignalOf(details), cmp.Or(c.action.Until, &until{})
	switch {
	case status == shellSignalBase+int(syscall.SIGKILL):
		return spoil("it was killed (status %d): %s did not end it within its grace, or it ran out of memory", status, asked)
	case status == 0 || slices.Contains(evidence.ExitCodes, status):
		return nil
	case status != shellSignalBase+int(asked):
		return spoil("it exited with status %d; if that is a clean stop, list it in `exit_codes`", status)
	case c.action.saves && evidence.File == "":
		return turns.Unconfirmed(fmt.Sprintf("it exited with status %d, as if killed by %s, which does not show that it saved: add `until: {file: …}`", status, asked))
	}
	return nil
}

// start goes one by one, oldest first: a container may use an older one's network.
func (c containerStop) start(ctx context.Context, turn *turns.Turn, listed string) error {
	engine, s, err := recallSelection(cmp.Or(listed, "{}"))
	if err == nil && listed == "" {
		s.Found, err = c.heldDown(ctx, engine, turn.Noticed)
	}
	if err != nil {
		return err
	}
	var failures []error
	for _, container := range s.Found {
		turn.Progress("still starting %s", container.Name)
		if err := engine.Start(ctx, container); err != nil {
			failures = append(failures, fmt.Errorf("container %s: %w", container.Name, err))
		}
	}
	turn.Progress("started %s", cmp.Or(strings.Join(namesOf(s.Found), ", "), "nothing: no container was left down"))
	return errors.Join(failures...)
}

// heldDown lists the containers that the engine would have started at this boot,
// had they not been stopped since the notice.
func (c containerStop) heldDown(ctx context.Context, engine *docker.Engine, noticed time.Time) (down []docker.Container, err error) {
	all, err := engine.All(ctx)
	if err != nil {
		return nil, err
	}
	for _, container := range all {
		if !c.selects(container) {
			continue
		}
		details, err := engine.Inspect(ctx, container)
		if err != nil && !errors.Is(err, docker.ErrRemoved) {
			return nil, err
		}
		if !details.State.Running && details.HostConfig.RestartPolicy.Name == "unless-stopped" && details.State.FinishedAt.After(noticed) {
			down = append(down, container)
		}
	}
	return down, nil
}

// risks lists what would spoil the stop or its resume.
func (c containerStop) risks(ctx context.Context) (findings []finding.Finding) {
	engine, s, err := c.find(ctx)
	if err != nil {
		return nil
	}
	findings = append(findings, finding.Passed("container", "it would stop %s", strings.Join(namesOf(s.Found), ", ")))
	for _, container := range s.Found {
		details, _ := engine.Inspect(ctx, container)
		if details.HostConfig.AutoRemove {
			findings = append(findings, finding.Warned("container", container.Name+" is removed when it stops, so only a `resume` command can bring it back",
				"run it without --rm, or give the handler a `resume`"))
		}
		// The kernel drops a signal that a container's first process does not catch.
		main, err := engine.MainProcess(ctx, container)
		if err == nil && !slices.Contains(initPrograms, main.Name) && !main.Catches(syscall.Signal(stopSignalOf(details))) {
			findings = append(findings, finding.Warned("signal", fmt.Sprintf("%s in %s does not seem to catch %s, so it would be killed", main, container.Name, stopSignalOf(details)),
				"start its program with exec, or run it with --init"))
		}
	}
	return findings
}

// signals returns each container's stop signal, by the PID of its first process.
func (c containerStop) signals(ctx context.Context) map[int]syscall.Signal {
	engine, s, err := c.find(ctx)
	if err != nil {
		return nil
	}
	all := make([]docker.Details, len(s.Found))
	eachContainer(s.Found, func(i int) (err error) {
		all[i], err = engine.Inspect(ctx, s.Found[i])
		return err
	})
	signals := map[int]syscall.Signal{}
	for _, details := range all {
		signals[details.State.Pid] = syscall.Signal(stopSignalOf(details))
	}
	return signals
}

func stopSignalOf(details docker.Details) signal {
	asked := signal(syscall.SIGTERM)
	_ = asked.UnmarshalText([]byte(details.Config.StopSignal)) // most have none of their own
	return asked
}
