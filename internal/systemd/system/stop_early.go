package system

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/docker"
	"spot-agent/internal/systemd/logind"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/systemd/triage"
)

const (
	// The survey begins this long ahead of the stops, but leaves quick handlers alone.
	surveyLead, surveyDelay = 30 * time.Second, 500 * time.Millisecond
	surveyInterval          = time.Second
	// inventoryLead is for the first inventory, which takes a call for each unit.
	inventoryLead = 10 * time.Second
	// stoppedFile, in runtime_dir, lists what to start again if the shutdown is cancelled.
	stoppedFile = "stopped-early"
)

// earlyStops is one hold's stopping of the units that no handler uses.
type earlyStops struct {
	*System
	survey    *triage.Survey
	inventory manager.Inventory
	// done has the units, and the IDs of the containers, that were told to stop.
	done []string
}

func (s *System) newEarlyStops() *earlyStops {
	return &earlyStops{System: s, survey: triage.NewSurvey(os.Getpid()), done: strings.Fields(s.notes.read(stoppedFile))}
}

func (s *System) StopUnused(ctx context.Context, from time.Time, uses func(context.Context) []triage.Use) {
	if !manager.Local() {
		return // the processes here are not those of that systemd
	}
	e := s.newEarlyStops()
	began, warned := time.Now(), false
	for wait := max(time.Until(from)-surveyLead, min(surveyDelay, time.Until(from))); async.Sleep(ctx, wait) == nil; {
		round := time.Now()
		current := uses(ctx)
		err := e.survey.Look(current)
		if err == nil && time.Until(from) < inventoryLead {
			err = s.do(ctx, func(ctx context.Context, m *manager.Manager) error {
				inventory, err := m.Inventory(ctx, e.inventory)
				if err == nil {
					e.inventory = inventory
				}
				if err == nil && time.Until(from) <= 0 && !s.ownerWouldWait(ctx, began) {
					e.stop(ctx, m, current)
				}
				return err
			})
		}
		if err != nil && ctx.Err() == nil && !warned {
			warned = true
			s.log.WithError(err).Warn("cannot tell which units the handlers use, so all of them wait; still trying")
		}
		// It leaves most of a core to the handlers, but is never late for the first stops.
		wait = max(surveyInterval, 2*time.Since(round))
		if time.Until(from) > 0 {
			wait = min(wait, time.Until(from))
		} else if round.Before(from) && len(e.done) == 0 {
			wait = 0
		}
	}
}

// ownerWouldWait reports whether another program's lock, such as the kubelet's,
// would still be holding everything if there were no agent.
func (s *System) ownerWouldWait(ctx context.Context, began time.Time) bool {
	delay, _ := logind.DelayByOthers(ctx)
	return delay == logind.UntilReleased || delay == logind.UntilOwnersLimit && time.Since(began) < logind.OwnersLimit("/")
}

// OutlastOthers keeps the limit that the agent has raised from giving another
// program's lock more time than the owner did.
func (s *System) OutlastOthers(ctx context.Context, began time.Time) {
	if !manager.Local() || async.Sleep(ctx, surveyInterval) != nil || async.Sleep(ctx, logind.OwnersLimit("/")-time.Since(began)) != nil {
		return
	}
	delay, _ := logind.DelayByOthers(ctx)
	for delay == logind.UntilReleased && async.Sleep(ctx, surveyInterval) == nil {
		delay, _ = logind.DelayByOthers(ctx)
	}
	if delay != logind.UntilOwnersLimit || s.Stopping(ctx) {
		return
	}
	s.StartScript(ctx, nil)
	e := s.newEarlyStops()
	err := s.do(ctx, func(ctx context.Context, m *manager.Manager) (err error) {
		if e.inventory, err = m.Inventory(ctx, nil); err == nil {
			if err = e.survey.Glance(); err == nil {
				e.stop(ctx, m, nil)
			}
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		s.log.WithError(err).Warn("another program's lock holds the shutdown, and the units cannot be stopped ahead of it")
	}
}

func (e *earlyStops) stop(ctx context.Context, m *manager.Manager, uses []triage.Use) {
	verdict := e.survey.Decide(e.inventory, uses)
	isDone := func(name string) bool { return slices.Contains(e.done, name) }
	fresh := slices.DeleteFunc(slices.Clone(verdict.Stop), isDone)
	containers := slices.DeleteFunc(verdict.Containers, isDone)
	var triggers []string
	for _, name := range fresh {
		triggers = append(triggers, e.inventory[name].TriggeredBy...)
	}
	// One that is not running, or already stopping, is not the agent's to start again.
	all := m.Active(ctx, slices.Concat(fresh, triggers))
	if len(all)+len(containers) > 0 {
		e.done = slices.Concat(e.done, all, containers)
		_ = e.notes.write(stoppedFile, strings.Join(e.done, "\n")) // without it, they stay down if the VM does not go
		log := e.log.WithField("units", strings.Join(slices.Concat(all, containers), " "))
		for _, use := range uses {
			if held := verdict.HeldFor(use.Handler); len(held) > 0 {
				log = log.WithField("held_for_"+use.Handler, strings.Join(held, " "))
			}
		}
		log.Info("stopping what no unfinished handler uses")
	}
	for _, name := range all {
		if err := m.BeginStop(ctx, name); err != nil && ctx.Err() == nil {
			e.log.WithError(err).WithField("unit", name).Warn("cannot stop it ahead of the shutdown")
		}
	}
	for _, id := range containers {
		if err := docker.AskToStop(ctx, id); err != nil && ctx.Err() == nil {
			e.log.WithError(err).WithField("container", id).Warn("cannot stop it ahead of the shutdown")
		}
	}
	if stopping, _ := m.Stopping(ctx); stopping {
		m.HurryStops(ctx, e.inventory, verdict.Stop)
	}
}

// restartStopped follows a shutdown that was cancelled.
func (s *System) restartStopped(ctx context.Context) {
	stopped := strings.Fields(s.notes.read(stoppedFile))
	if len(stopped) == 0 {
		return
	}
	s.notes.remove(stoppedFile)
	var failures []error
	for _, name := range slices.Backward(stopped) {
		failures = append(failures, s.do(ctx, func(ctx context.Context, m *manager.Manager) error {
			if strings.HasSuffix(name, ".scope") {
				return nil // a login session cannot be started
			} else if strings.Contains(name, ".") {
				return m.BeginStart(ctx, name)
			}
			return docker.Local().Start(ctx, docker.Container{ID: name})
		}))
	}
	if err := errors.Join(failures...); err != nil {
		s.log.WithError(err).Error("cannot start all that was stopped ahead of the shutdown")
	}
}
