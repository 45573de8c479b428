package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"spot-agent/internal/async"

	"github.com/sirupsen/logrus"
)

// Resume puts the node back in service after the event with this ID. It leaves
// the marks of any other event that may still be going on.
func (n *Node) Resume(ctx context.Context, eventID string, log logrus.FieldLogger) error {
	_, err := n.putBack(ctx, eventID, log)
	return err
}

// Reclaim does at the agent's start what Resume does, without needing the
// record of an event, which a recreated disk has lost. It blocks until that is
// done or ctx ends. With nothing to undo, it reads the node once and returns.
func (n *Node) Reclaim(ctx context.Context, log logrus.FieldLogger) {
	const attemptTimeout = 20 * time.Second
	pauses, warned := async.NewBackoff(time.Second, time.Minute), false
	for first := true; ; first = false {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		heldUntil, err := n.putBack(attempt, "", log)
		cancel()
		pause := pauses.NextBackOff()
		switch {
		case ctx.Err() != nil, err == nil && heldUntil.IsZero():
			return
		case errors.Is(err, ErrNoCluster) && n.Kubeconfig == "":
			log.WithError(err).Info("not looking for marks on the node")
			return
		case errors.Is(err, ErrNoCluster):
			// On a recreated disk, the kubeconfig may be yet to come.
			if first {
				log.WithError(err).Info("will look for marks on the node once there is a kubeconfig")
			}
		case err == nil:
			// The agent was restarted during an event, and the VM may yet be spared.
			pause = time.Until(heldUntil)
		case !warned:
			warned = true
			log.WithError(err).Warn("cannot undo what an earlier shutdown may have left on the node; will keep trying")
		}
		if async.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// putBack lifts the marks and deletes the failed pods. If the marks are those
// of an event in force other than endedEvent, it returns when they expire instead.
func (n *Node) putBack(ctx context.Context, endedEvent string, log logrus.FieldLogger) (heldUntil time.Time, err error) {
	api, err := n.connect()
	if err != nil {
		return time.Time{}, err
	}
	defer api.close()
	log = log.WithField("node", n.Name)

	err = retry(ctx, func() error {
		node, err := api.getNode(ctx)
		if err != nil {
			return err
		}
		m, found := marksOn(node)
		if !found {
			return nil
		}
		if m.Event != endedEvent && api.inForce(m) {
			heldUntil = m.expiry()
			log.WithField("for_event", m.Event).Info("the node stays out of service for an event that may not be over")
			return nil
		}
		if err := api.unmark(ctx, node, m); err != nil {
			return err
		}
		if node.Spec.Unschedulable && !m.Cordon {
			log.Info("removed the agent's marks; the node stays cordoned, as the cordon is someone else's")
		} else {
			log.Info("the node is back in service")
		}
		return nil
	})
	switch {
	case hasCode(err, http.StatusNotFound):
		log.Warn("the cluster has no node of this name: it has not registered yet, or the handler's node is wrong")
		return time.Time{}, nil
	case err != nil:
		return time.Time{}, fmt.Errorf("put node %s back in service: %w", n.Name, err)
	case n.DeleteFailedPods && heldUntil.IsZero():
		return time.Time{}, api.deleteFailedPods(ctx, log)
	}
	return heldUntil, nil
}

// deleteFailedPods goes one pod at a time: nothing waits for it.
func (a nodeAPI) deleteFailedPods(ctx context.Context, log logrus.FieldLogger) error {
	var pods []pod
	err := retry(ctx, func() (err error) {
		pods, _, err = a.listPods(ctx)
		return err
	})
	if err != nil {
		return fmt.Errorf("list the failed pods: %w", err)
	}
	var firstFault error
	for i := 0; i < len(pods) && ctx.Err() == nil; i++ {
		p := &pods[i]
		if !p.failedByShutdown() || !p.Metadata.DeletionTimestamp.IsZero() {
			continue
		}
		// A conflict means that the name is now another pod's.
		switch err := a.deletePod(ctx, p, 0); {
		case err == nil:
			log.WithField("pod", p.String()).Info("deleted a pod that a shutdown left Failed")
		case !hasCode(err, http.StatusNotFound) && !hasCode(err, http.StatusConflict):
			firstFault = cmp.Or(firstFault, fmt.Errorf("delete failed pod %s: %w", p, err))
		}
	}
	return cmp.Or(firstFault, ctx.Err())
}
