package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"spot-agent/internal/async"
)

const (
	// taintTimeout is how long evictions wait for the taint, without which
	// a replacement may land on this node again.
	taintTimeout = time.Second
	// bindingLag is how long after the taint a binding that the scheduler had
	// already decided on may still arrive.
	bindingLag = time.Second
	// tick is how soon a drain notices that its deadline has moved.
	tick = 100 * time.Millisecond
	// watchLifetime bounds how long a stalled watch can hide a change.
	watchLifetime = 5 * time.Second
)

// drain is one run of Node.Drain.
type drain struct {
	*roster
	api     nodeAPI
	notice  Notice
	start   time.Time
	workers sync.WaitGroup
	abort   context.CancelCauseFunc

	// The roster's lock guards the rest.
	taint, event step
	// chased holds, by its UID, when a controller first had a late pod evicted.
	chased map[string]time.Time
	// blind is set when the pods cannot be listed at all.
	blind bool
}

// step is a request that is retried beside the evictions.
type step struct {
	endedAt time.Time
	fault   error // of the latest attempt
}

func (s step) ended() bool { return !s.endedAt.IsZero() }

// Drain takes the node out of service and removes its pods. It returns when
// they are gone, when nothing more can be done, or when ctx ends. The summary
// says what was done; an error says that too, and names each pod that is left.
// Meanwhile, progress is given the same text as it changes.
//
// Running it again for the same notice is harmless.
func (n *Node) Drain(ctx context.Context, notice Notice, progress func(string)) (summary string, err error) {
	api, err := n.connect()
	if err != nil {
		return "", err
	}
	defer api.close()
	d := &drain{roster: newRoster(n.OwnPod), api: api, notice: notice, start: time.Now(), chased: map[string]time.Time{}}

	work, abort := context.WithCancelCause(ctx)
	d.abort = abort
	defer d.workers.Wait()
	defer abort(nil)
	d.spawn(func() { d.takeOutOfService(work) })
	d.spawn(func() { d.followPods(work) })

	err = d.run(work, progress)
	summary, complete := d.report()
	switch {
	case ctx.Err() != nil && err != nil:
		return "", cutShort{summary, ctx.Err()}
	case ctx.Err() == nil && work.Err() != nil:
		return "", fmt.Errorf("%w; %s", context.Cause(work), summary)
	case err != nil || !complete:
		return "", errors.New(summary)
	}
	return summary, nil
}

// spawn starts a worker whose panic ends the drain, and not the agent.
func (d *drain) spawn(work func()) {
	d.workers.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				d.abort(fmt.Errorf("panic: %v", cause))
			}
		}()
		work()
	})
}

// cutShort reads as the drain's report, and matches the context's error.
type cutShort struct {
	report string
	cause  error
}

func (e cutShort) Error() string { return e.report }
func (e cutShort) Unwrap() error { return e.cause }

// run returns nil once a fresh list has shown that nothing is left to wait for.
func (d *drain) run(ctx context.Context, progress func(string)) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		if d.advance(ctx) {
			// The watch may lag, so only a list can say that no pod came late.
			err := retry(ctx, func() error {
				_, err := d.list(ctx)
				d.tell(progress)
				return err
			})
			if err != nil || d.advance(ctx) {
				return err
			}
		}
		d.tell(progress)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.changed:
		case <-ticker.C:
		}
	}
}

func (d *drain) tell(progress func(string)) {
	text, _ := d.report()
	progress(text)
}

// advance starts on each pod whose turn has come, and reports whether there is
// nothing left to wait for.
func (d *drain) advance(ctx context.Context) (finished bool) {
	plan := d.schedule()
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if !d.taint.ended() && now.Sub(d.start) < min(taintTimeout, plan.deadline.Sub(d.start)/10) {
		return false
	}
	// A drain with little time must still be able to succeed.
	lastBinding := d.taint.endedAt.Add(min(bindingLag, plan.deadline.Sub(d.taint.endedAt)/2))
	bindingsOver := func(t time.Time) bool { return d.taint.ended() && !t.Before(lastBinding) }

	ordinaryRemain := d.startPods(ctx, false, bindingsOver)
	criticalRemain := true
	if !ordinaryRemain || !now.Before(plan.criticalTurn()) {
		criticalRemain = d.startPods(ctx, true, bindingsOver)
	}
	return bindingsOver(now) && (d.listed || d.blind) && !ordinaryRemain && !criticalRemain
}

// startPods starts on the critical pods or on the others, and reports whether
// any of them is still awaited. The caller holds the lock.
func (d *drain) startPods(ctx context.Context, critical bool, bindingsOver func(time.Time) bool) (remain bool) {
	for _, leaving := range d.pods {
		if leaving.pod.critical() != critical || !leaving.awaited() {
			continue
		}
		if !leaving.started {
			if controller := leaving.pod.controller().UID; leaving.late && controller != "" {
				// A late pod that follows the eviction of another shows that its
				// controller gets past the taint: each eviction would only bring one more.
				if since, chased := d.chased[controller]; !chased {
					d.chased[controller] = time.Now()
				} else if leaving.seenAt.After(since) && bindingsOver(leaving.seenAt) {
					leaving.stuck, leaving.obstacle = true, "its controller keeps putting pods on the tainted node"
					continue
				}
			}
			leaving.started = true
			d.spawn(func() { d.remove(ctx, leaving) })
		}
		remain = true
	}
	return remain
}

func (d *drain) schedule() schedule {
	deadline := d.notice.Deadline()
	d.mu.Lock()
	defer d.mu.Unlock()
	return schedule{start: d.start, deadline: deadline, criticalNeed: d.criticalNeed}
}

func (d *drain) takeOutOfService(ctx context.Context) {
	var nodeUID string
	d.attempt(ctx, &d.taint, func() (err error) {
		nodeUID, err = d.api.mark(ctx, d.notice)
		return err
	})
	d.attempt(ctx, &d.event, func() error { return d.api.announce(ctx, d.notice, nodeUID) })
}

// attempt retries a step and keeps its state for the report.
func (d *drain) attempt(ctx context.Context, s *step, try func() error) {
	_ = retry(ctx, func() error { // The step keeps the fault.
		err := try()
		if ctx.Err() == nil {
			d.update(func() { s.fault = err })
		}
		return err
	})
	if ctx.Err() == nil {
		d.update(func() { s.endedAt = time.Now() })
	}
}

// followPods keeps the roster current. Where the watch fails, the lists poll.
func (d *drain) followPods(ctx context.Context) {
	for {
		var resourceVersion string
		err := retry(ctx, func() (err error) {
			resourceVersion, err = d.list(ctx)
			return err
		})
		began := time.Now()
		if err == nil {
			watch, stop := context.WithTimeout(ctx, watchLifetime)
			_ = d.api.watchPods(watch, resourceVersion, d.observe) // However it ended, a list follows.
			stop()
		} else {
			d.update(func() { d.blind = true })
		}
		if async.Sleep(ctx, longestPause/2-time.Since(began)) != nil {
			return
		}
	}
}

func (d *drain) list(ctx context.Context) (resourceVersion string, err error) {
	err = d.refresh(ctx, func() (pods []pod, err error) {
		pods, resourceVersion, err = d.api.listPods(ctx)
		return pods, err
	})
	return resourceVersion, err
}
