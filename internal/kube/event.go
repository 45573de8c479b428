package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"
)

// eventNamespace is where Kubernetes keeps the Events of objects that have no namespace.
const eventNamespace = "default"

// announce makes one attempt to post the notice as an Event on the node.
func (a nodeAPI) announce(ctx context.Context, notice Notice, nodeUID string) error {
	now := time.Now().UTC().Truncate(time.Second)
	event := object{
		// The name follows from the event, so neither a retry nor a restart posts twice.
		"metadata":       objectMeta{Name: fmt.Sprintf("%s.%.8x", component, sha256.Sum256([]byte(a.Name+" "+notice.ID)))},
		"involvedObject": object{"apiVersion": "v1", "kind": "Node", "name": a.Name, "uid": nodeUID},
		"source":         object{"component": component, "host": a.Name},

		"type": "Warning", "reason": "NodeGoingDown", "firstTimestamp": now, "lastTimestamp": now, "count": 1,
		"message": fmt.Sprintf("Evicting pods for %s; the deadline is %s (event %s)",
			notice.Reason, notice.Deadline().UTC().Format(time.RFC3339), notice.ID),
	}
	if notice.Rehearsal {
		event["type"], event["reason"] = "Normal", "NodeGoingDownRehearsal"
	}
	err := a.call(ctx, http.MethodPost, "/api/v1/namespaces/"+eventNamespace+"/events", event, nil)
	if hasCode(err, http.StatusConflict) {
		return nil
	}
	return err
}
