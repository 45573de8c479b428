package kube

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"spot-agent/internal/async"
)

const budgetObstacle = "a disruption budget"

// remove gets one pod to stop, and sees that it does so before the deadline.
func (d *drain) remove(ctx context.Context, leaving *departure) {
	if refusal := d.evict(ctx, leaving); refusal != "" {
		d.overrule(ctx, leaving, refusal)
	}
	for d.snapshot(leaving).awaited() {
		d.shortenGrace(ctx, leaving)
		if async.Sleep(ctx, longestPause/2) != nil {
			return
		}
	}
}

// evict tries until the pod is stopping. If waiting any longer would cost the
// pod some of its grace, it gives up and returns what refused the eviction.
func (d *drain) evict(ctx context.Context, leaving *departure) (refusal string) {
	tries := newAttempts()
	for {
		if now := d.snapshot(leaving); now.gone || now.stopping() {
			return ""
		}
		err := d.stop(ctx, leaving, func(grace time.Duration) error {
			return d.api.call(ctx, http.MethodPost, leaving.pod.path()+"/eviction", leaving.pod.eviction(grace), nil)
		})
		if err == nil {
			return ""
		}
		pause := tries.nextPause(err)
		if refusal = refusalIn(err); tries.hopeless(err) && refusal == "" {
			refusal = "a refusal (" + err.Error() + ")"
		}
		if refusal != "" {
			left := time.Until(d.schedule().lastMoment(leaving.pod))
			if left <= 0 {
				return refusal
			}
			pause = min(pause, left)
		}
		if async.Sleep(ctx, pause) != nil {
			return ""
		}
	}
}

// refusalIn names what refused an eviction on purpose, or is empty for a fault.
// The code does not tell: 429 is also throttling, and 500 also two budgets.
func refusalIn(err error) string {
	failure, ok := errors.AsType[*apiError](err)
	switch {
	case !ok:
		return ""
	case failure.causedBy("DisruptionBudget"), strings.Contains(failure.Message, "PodDisruptionBudget"),
		strings.Contains(failure.Message, "disruption budget"):
		return budgetObstacle
	case failure.causedBy("NamespaceTerminating"):
		return "a terminating namespace"
	// The word alone could be part of the pod's name.
	case strings.Contains(failure.Message, "admission webhook"), strings.Contains(failure.Message, "calling webhook"):
		return "an admission webhook"
	}
	return ""
}

// overrule deletes a pod whose eviction was refused: the VM goes in any case.
func (d *drain) overrule(ctx context.Context, leaving *departure, refusal string) {
	if now := d.snapshot(leaving); now.gone || now.stopping() {
		return
	}
	// The deletion waits only a moment for this: the pod's grace matters more.
	brief, cancel := context.WithTimeout(ctx, min(conditionTimeout, time.Until(d.notice.Deadline())/10))
	fault := d.markDisrupted(brief, leaving)
	cancel()
	// Noted first, as the watch can see the pod go before the reply is here.
	d.update(func() { leaving.overruled = refusal })
	err := retry(ctx, func() error {
		if d.snapshot(leaving).gone {
			return nil
		}
		return d.stop(ctx, leaving, func(grace time.Duration) error { return d.api.deletePod(ctx, leaving.pod, grace) })
	})
	if err != nil && ctx.Err() == nil {
		d.update(func() { leaving.stuck, leaving.overruled, leaving.obstacle = true, "", err.Error() })
	}
	// A Job judges its pod only once that has stopped, so there may still be time.
	if err == nil && fault != nil && !isRejection(fault) {
		d.spawn(func() { _ = retry(ctx, func() error { return d.markDisrupted(ctx, leaving) }) }) // The roster keeps the fault.
	}
}

// stop makes one request with the grace that is left now, and notes how it went.
func (d *drain) stop(ctx context.Context, leaving *departure, request func(grace time.Duration) error) error {
	grace := d.schedule().grace(leaving.pod, time.Now())
	err := request(grace)
	d.update(func() {
		switch {
		case err == nil:
			// From now: the server can sit on an eviction for seconds while
			// others of the same budget go first.
			leaving.stoppingSince, leaving.grace = time.Now(), grace
		case refusalIn(err) != "":
			leaving.obstacle = "held by " + refusalIn(err)
		case ctx.Err() == nil:
			leaving.obstacle = err.Error()
		}
	})
	return err
}

// shortenGrace cuts a grace period that would outlast the deadline, because the
// pod was already stopping at the notice or the deadline has moved.
func (d *drain) shortenGrace(ctx context.Context, leaving *departure) {
	current, plan, now := d.snapshot(leaving), d.schedule(), time.Now()
	if !current.stopping() || !current.stoppingSince.Add(current.grace).After(plan.deadline) {
		return
	}
	// The API server counts the new period from when the first one began.
	grace := max(now.Sub(current.stoppingSince), 0).Truncate(time.Second) + plan.grace(leaving.pod, now)
	if grace > 0 && grace < current.grace && d.api.deletePod(ctx, leaving.pod, grace) == nil {
		d.update(func() { leaving.grace = grace })
	}
}

func (a nodeAPI) deletePod(ctx context.Context, p *pod, grace time.Duration) error {
	return a.call(ctx, http.MethodDelete, p.path(), p.deletion(grace), nil)
}
