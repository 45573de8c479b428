package daemon

import (
	"context"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/kube"
	"spot-agent/internal/systemd/logind"
	"spot-agent/internal/systemd/manager"
)

// bootPatience is how long logind may take to follow the agent at boot.
const bootPatience = 20 * time.Second

// revivalDelay is how long logind may stay off the bus while systemd calls it active.
const revivalDelay = 5 * time.Second

func (s *system) status() control.Lock {
	if s.lock == nil {
		return control.Lock{Cause: manager.ErrNoSystemd.Error()}
	}
	state := s.lock.State()
	lock := control.Lock{Held: state.Held, LimitSeconds: time.Duration(s.limit.Load()).Seconds()}
	switch {
	case state.Held:
	case state.Preparing:
		lock.Cause = "the OS is shutting down"
	case state.Err != nil:
		lock.Cause = state.Err.Error()
	default:
		lock.Cause = "logind has not answered yet"
	}
	return lock
}

// holdShutdowns keeps logind's lock, and tells the hold what logind does.
func (a *Agent) holdShutdowns(ctx context.Context) {
	s := a.system
	if s.lock == nil {
		if kube.OwnPod() != "" {
			a.log.Info("in a pod: holding the OS is left to the kubelet's graceful shutdown")
		} else if !a.options.Isolated {
			a.log.Warn("no systemd: nothing holds the OS while handlers run, and only the metadata keys and trigger start them")
		}
		return
	}
	a.tasks.Go(func() { a.reviewSystem(ctx) })
	if s.isPostponed() {
		a.hold.Begin(event.FromTrigger) // by an agent that has died since
	}
	defer func() {
		if managesLimit() && !a.hold.Begun() {
			_, _ = logind.WithdrawLimit("/") // or it would override what the owner sets later
		}
	}()
	var held, everHeld, warned bool
	var offBusSince time.Time
	s.lock.Run(ctx, func(state logind.State) {
		switch {
		case !logind.OffTheBus(state.Err):
			offBusSince = time.Time{}
		case offBusSince.IsZero():
			offBusSince = time.Now()
		case time.Since(offBusSince) > revivalDelay && managesLimit() && !a.hold.Begun():
			offBusSince = time.Time{}
			s.reviveLogind(ctx)
		}
		switch {
		case state.Preparing:
			a.hold.Begin(event.FromLogind)
		case a.hold.Begun() && (state.Err != nil || s.stopping(ctx)):
			// logind has no part in this shutdown, and goes down with the rest.
		case state.Err == nil:
			a.hold.Cancel()
			if !held {
				a.log.Info("holding the shutdown lock")
			}
		case !warned && (everHeld || time.Since(a.started) > bootPatience):
			a.log.WithError(state.Err).Warn("no shutdown lock; still trying")
			warned = true
		}
		if state.Err == nil {
			warned = false
			nudge(s.review)
		}
		nudge(s.news)
		held, everHeld = state.Held, everHeld || state.Held
	})
}

// reviewSystem sees to the guard and to logind's limit: at the start, on a
// reload, and whenever logind is back. It also looks at the limit now and then.
func (a *Agent) reviewSystem(ctx context.Context) {
	s := a.system
	tried := sync.OnceFunc(func() { close(s.tried) })
	for routine := false; ctx.Err() == nil; {
		began := time.Now()
		if !a.hold.Begun() {
			if !routine {
				s.startGuard(ctx)
			}
			if s.lock.State().Held {
				s.reviewLimit(ctx, a.config.Load().Window(event.Shutdown), routine)
				tried()
				nudge(s.news)
			}
		}
		if time.Since(began) >= systemdPatience {
			// A busy machine has cut the review short.
			time.AfterFunc(systemdPatience, func() { nudge(s.review) })
		}
		select {
		case <-s.review:
			routine = false
		case <-time.After(limitInterval):
			routine = true
		case <-ctx.Done():
		}
	}
}

func (a *Agent) awaitFirstLock(ctx context.Context) {
	if a.system.lock == nil {
		return
	}
	select {
	case <-a.system.tried:
	case <-time.After(2*firstLookPatience - time.Since(a.started)):
	case <-ctx.Done():
	}
}

// shutdownPending asks the OS, since nothing announces that a shutdown which
// bypassed logind was cancelled.
func (a *Agent) shutdownPending() bool {
	if a.system.goingDown(context.Background()) {
		return true
	}
	if a.system.present && a.hold.Begun() {
		a.hold.Cancel()
	}
	return false
}

// seeShutdownThrough comes before the daemon's stop. If that stop is part of a
// shutdown which passed both lock and guard, this is the plan's last chance.
func (a *Agent) seeShutdownThrough(ctx context.Context) {
	a.capDeadlineInPod()
	if !a.hold.Begun() && a.system.stopping(ctx) {
		a.hold.Begin(event.FromTrigger)
	}
	a.askForTime()
	// The mark costs the shutdown a question to systemd, and a second flush does no harm.
	if a.config.Load().Plan.HoldsOS() {
		a.markShutdown(ctx)
	}
}

// outlastStops keeps the disks mounted for a unit whose stop has outlived its handler.
func (a *Agent) outlastStops() {
	ctx, cancel := context.WithTimeout(context.Background(), a.config.Load().Budget)
	defer cancel()
	manager.AwaitHurried(ctx)
}
