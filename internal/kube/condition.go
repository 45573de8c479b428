package kube

import (
	"context"
	"net/http"
	"time"
)

// conditionPatience is how long a pod's deletion waits for its condition.
const conditionPatience = 2 * time.Second

// conditionPatch is a strategic merge patch, which leaves the pod's other conditions alone.
type conditionPatch struct {
	// Metadata holds the UID, so that the patch fails on a replacement of the same name.
	Metadata objectMeta `json:"metadata"`
	Status   struct {
		Conditions []podCondition `json:"conditions"`
	} `json:"status"`
}

type podCondition struct {
	Type    string    `json:"type"`
	Status  string    `json:"status"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Since   time.Time `json:"lastTransitionTime"`
}

// markDisrupted makes one attempt to set the condition that an eviction sets and
// a deletion does not. By it a Job's podFailurePolicy knows that the pod was not at fault.
func (d *drain) markDisrupted(ctx context.Context, leaving *departure) error {
	patch := conditionPatch{Metadata: objectMeta{UID: leaving.pod.Metadata.UID}}
	patch.Status.Conditions = []podCondition{{
		Type: "DisruptionTarget", Status: "True", Reason: "DeletionBySpotAgent", Since: time.Now().UTC().Truncate(time.Second),
		Message: "The node is going down for " + d.notice.Reason + ", and the pod's eviction was refused",
	}}
	err := d.api.call(ctx, http.MethodPatch, leaving.pod.path()+"/status?fieldManager="+component, patch, nil)
	d.update(func() {
		if leaving.conditionFault = err; err != nil && ctx.Err() != nil {
			leaving.conditionFault = errTooSlow
		}
	})
	return err
}
