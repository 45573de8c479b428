package kube

import (
	"context"
	"net/http"
	"time"
)

// conditionTimeout is how long a pod's deletion waits for its condition.
const conditionTimeout = 2 * time.Second

// markDisrupted makes one attempt to set the condition that an eviction sets and
// a deletion does not. By it a Job's podFailurePolicy knows that the pod was not at fault.
func (d *drain) markDisrupted(ctx context.Context, leaving *departure) error {
	condition := object{
		"type": "DisruptionTarget", "status": "True", "reason": "DeletionBySpotAgent", "lastTransitionTime": time.Now().UTC().Truncate(time.Second),
		"message": "The node is going down for " + d.notice.Reason + ", and the pod's eviction was refused",
	}
	// With the UID, the patch fails on a replacement of the same name.
	patch := strategicPatch{"metadata": objectMeta{UID: leaving.pod.Metadata.UID}, "status": object{"conditions": []object{condition}}}
	err := d.api.call(ctx, http.MethodPatch, leaving.pod.path()+"/status?fieldManager="+component, patch, nil)
	d.update(func() {
		if leaving.conditionFault = err; err != nil && ctx.Err() != nil {
			leaving.conditionFault = errTooSlow
		}
	})
	return err
}
