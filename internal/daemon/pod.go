package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/kube"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
)

const (
	// killMargin is kept before the kubelet's SIGKILL, for the record and the log.
	killMargin = 2 * time.Second
	// deletionTimeout is how long the API server has to say that SIGTERM is only a rollout.
	deletionTimeout = 2 * time.Second
	// justEnded is too short for a job to have done work that is worth another checkpoint.
	justEnded = 2 * time.Second
)

// capDeadlineInPod takes SIGTERM during an event for the node's shutdown, which is
// all that a pod sees of the power button. The kubelet starts the critical pods'
// grace period as soon as the other pods are gone, however much of the budget is left.
func capDeadlineInPod(engine *shutdown.Engine, budget time.Duration, log logrus.FieldLogger) {
	signalled := time.Now()
	state, _ := engine.State()
	if kube.OwnPod() == "" || !awaitsButton(state) {
		return
	}
	grace, err := kube.CriticalGrace()
	if err != nil {
		log.WithError(err).Warn("counting on GKE's default")
	}
	// Maintenance can be far enough off for a rollout to come first.
	if state.Report.Reason == event.Maintenance {
		if own, deleted := ownDeletion(grace, log); deleted && state.Phase != shutdown.Running {
			log.Info("this pod is being replaced; the next one carries on with the maintenance")
			return
		} else if deleted {
			grace = max(grace, own)
		}
	}
	log.WithField("grace", humanize.Duration(grace)).Info("the kubelet is stopping this pod; the handlers end before it is killed")
	// A trigger lapses by itself, so a successor on a VM that is spared can still resume.
	killed := signalled.Add(grace)
	engine.Notify(event.Notice{
		Source: event.FromTrigger, Reason: event.Shutdown, Cut: signalled.Add(max(grace, budget)), Limit: killed.Add(-min(killMargin, grace/2)),
	})
}

// awaitsButton reports whether the VM is going, and its shutdown would still start
// or cut a handler. One that has ended may be a checkpoint that is taken again.
func awaitsButton(state shutdown.State) bool {
	report := state.Report
	if report == nil || report.Rehearsal || report.Reason == event.Migration {
		return false
	}
	if state.Phase == shutdown.Ended {
		return !slices.ContainsFunc(report.Handlers, func(h event.Handler) bool {
			return time.Since(report.NoticedAt)-h.EndMS.Duration() < justEnded
		})
	}
	return state.Phase == shutdown.Pending || state.Phase == shutdown.Running
}

// ownDeletion errs towards a shutdown, where running no handler would lose work.
func ownDeletion(criticalGrace time.Duration, log logrus.FieldLogger) (grace time.Duration, deleted bool) {
	ctx, cancel := context.WithTimeout(context.Background(), min(deletionTimeout, criticalGrace/4))
	defer cancel()
	grace, deleted, err := (&kube.Node{OwnPod: kube.OwnPod()}).OwnDeletion(ctx)
	if err != nil {
		log.WithError(err).Warn("cannot tell a rollout from the node's shutdown; taking it for the shutdown")
	}
	return grace, deleted
}
