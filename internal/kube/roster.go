package kube

import (
	"context"
	"maps"
	"sync"
	"time"

	"spot-agent/internal/async"
)

// departure follows one pod off the node.
type departure struct {
	pod    *pod // as first seen; never changed
	seenAt time.Time
	late   bool // bound after the first list

	// The roster's lock guards the rest.
	started bool
	gone    bool
	// stuck is set when the drain has given up on the pod, and obstacle says
	// why. Before that, obstacle is why the last attempt failed.
	stuck    bool
	obstacle string
	// overruled is what refused the eviction, once the pod is being deleted instead.
	overruled string
	// conditionFault is why such a pod lacks the DisruptionTarget condition.
	conditionFault error
	// stoppingSince is when the pod's grace period began: zero if it has not.
	stoppingSince time.Time
	grace         time.Duration
}

func (d departure) stopping() bool { return !d.stoppingSince.IsZero() }

func (d departure) awaited() bool { return !d.gone && !d.stuck }

// roster is what a drain knows of the node's pods. A pod counts as gone only
// when a list or the watch shows it, never from the reply to a request.
type roster struct {
	ownPod string
	// changed wakes the drain's loop.
	changed chan struct{}

	mu           sync.Mutex
	pods         map[string]*departure // by UID
	listed       bool
	listFault    error // of the latest list
	criticalNeed time.Duration
}

func newRoster(ownPod string) *roster {
	return &roster{ownPod: ownPod, changed: make(chan struct{}, 1), pods: map[string]*departure{}}
}

// update makes a change under the lock and wakes the loop.
func (r *roster) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	async.Nudge(r.changed)
}

// snapshot returns a copy that is safe to read.
func (r *roster) snapshot(d *departure) departure {
	r.mu.Lock()
	defer r.mu.Unlock()
	return *d
}

// observe takes in one pod from the watch.
func (r *roster) observe(p *pod, deleted bool) {
	r.update(func() { r.observeLocked(p, deleted) })
}

func (r *roster) observeLocked(p *pod, deleted bool) {
	d := r.pods[p.Metadata.UID]
	if d == nil {
		// A pod that has ended holds only its logs and status, which its owner may want.
		if deleted || p.ended() || p.belongsToNode() || p.String() == r.ownPod {
			return
		}
		d = &departure{pod: p, seenAt: time.Now(), late: r.listed}
		r.pods[p.Metadata.UID] = d
		if p.critical() {
			r.criticalNeed = max(r.criticalNeed, timeNeeded(p))
		}
	}
	// A finalizer can keep the object long after its containers have stopped.
	d.gone = d.gone || deleted || p.ended()
	if ends := p.Metadata.DeletionTimestamp; !ends.IsZero() && !d.stopping() {
		d.grace = seconds(p.Metadata.DeletionGraceSeconds)
		d.stoppingSince = ends.Add(-d.grace)
	}
}

// refresh takes in the result of list, which it calls without the lock.
func (r *roster) refresh(ctx context.Context, list func() ([]pod, error)) error {
	// A pod that turns up while the list is under way may be missing from it.
	r.mu.Lock()
	missing := maps.Clone(r.pods)
	r.mu.Unlock()

	pods, err := list()
	if err != nil && ctx.Err() != nil {
		return err // Being cut is not the API server's fault.
	}
	r.update(func() {
		if r.listFault = err; err != nil {
			return
		}
		for i := range pods {
			delete(missing, pods[i].Metadata.UID)
			r.observeLocked(&pods[i], false)
		}
		for _, d := range missing {
			d.gone = true
		}
		r.listed = true
	})
	return err
}
