package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	taintKey          = "spot-agent/going-down"
	loadBalancerLabel = "node.kubernetes.io/exclude-from-external-load-balancers"
	marksAnnotation   = "spot-agent/marks"
	marksVersion      = 2
)

// marks records what the agent set on the node, and for which event. It is
// kept on the Node object because the VM may come back with a new disk, and is
// written in the same patch as the marks themselves, so the two cannot differ.
type marks struct {
	Version   int       `json:"version"`
	Event     string    `json:"event"`
	BootID    string    `json:"boot_id"`
	Deadline  time.Time `json:"deadline"`
	Rehearsal bool      `json:"rehearsal"`
	// Cordon says that version 1 set the node's `unschedulable`, which is still to
	// be lifted. Version 2 sets none: it could not be told from an operator's.
	Cordon bool `json:"cordon,omitempty"`
	// Label is false when someone else had set it first.
	Label bool `json:"label"`
	// LabelWas is the label's value before, if it had one: false, in some spelling.
	LabelWas *string `json:"label_was,omitempty"`
}

// marksOn reads the node's record, less the claims that no longer hold: a
// cordon or label that someone has set anew since is theirs.
func marksOn(node *nodeObject) (m marks, found bool) {
	text, annotated := node.Metadata.Annotations[marksAnnotation]
	if json.Unmarshal([]byte(text), &m) != nil {
		m = marks{} // An unreadable record claims nothing.
	}
	m.Cordon = m.Cordon && node.Spec.Unschedulable
	for _, managed := range node.Metadata.ManagedFields {
		if managed.Manager != component {
			m.Cordon = m.Cordon && managed.Fields.Spec.Unschedulable == nil
			m.Label = m.Label && managed.Fields.Metadata.Labels["f:"+loadBalancerLabel] == nil
		}
	}
	return m, annotated || slices.ContainsFunc(node.Spec.Taints, isOwnTaint)
}

func isOwnTaint(t taint) bool { return t.Key == taintKey }

// inLoadBalancers reads the label as the service controller does: any value
// but a spelling of false excludes the node.
func inLoadBalancers(node *nodeObject) bool {
	value, labelled := node.Metadata.Labels[loadBalancerLabel]
	excluded, err := strconv.ParseBool(value)
	return !labelled || err == nil && !excluded
}

// nodePatch is a JSON merge patch, in which a nil value removes its key.
type nodePatch struct {
	Metadata struct {
		// ResourceVersion makes the patch fail with a conflict if the node
		// changed since it was read. The list of taints is replaced whole.
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations"`
		Labels          map[string]*string `json:"labels,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool   `json:"unschedulable,omitempty"`
		Taints        []taint `json:"taints"`
	} `json:"spec"`
}

// patchWithoutMarks removes the record and the taint, and nothing else.
func patchWithoutMarks(node *nodeObject) nodePatch {
	var patch nodePatch
	patch.Metadata.ResourceVersion = node.Metadata.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{marksAnnotation: nil}
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), isOwnTaint)
	return patch
}

// markingPatch sets all the marks. A label that already excludes the node keeps its value.
func markingPatch(node *nodeObject, record, reason string) nodePatch {
	patch := patchWithoutMarks(node)
	patch.Metadata.Annotations[marksAnnotation] = &record
	patch.Spec.Taints = append(patch.Spec.Taints, taint{Key: taintKey, Value: reason, Effect: "NoSchedule"})
	if inLoadBalancers(node) {
		patch.Metadata.Labels = map[string]*string{loadBalancerLabel: new("true")}
	}
	return patch
}

func (a nodeAPI) patchNode(ctx context.Context, patch nodePatch) error {
	return a.call(ctx, http.MethodPatch, a.nodePath()+"?fieldManager="+component, patch, nil)
}

// mark makes one attempt to taint and label the node.
func (a nodeAPI) mark(ctx context.Context, notice Notice) (nodeUID string, err error) {
	node, err := a.getNode(ctx)
	if err != nil {
		return "", err
	}
	before, _ := marksOn(node)
	if notice.Rehearsal && !before.Rehearsal && a.inForce(before) {
		// Taken over, a real event's marks would be lifted when the rehearsal ends.
		return node.Metadata.UID, nil
	}
	m := marks{
		Version:   marksVersion,
		Event:     notice.ID,
		BootID:    a.BootID,
		Deadline:  notice.Deadline().UTC().Truncate(time.Second),
		Rehearsal: notice.Rehearsal,
		Cordon:    before.Cordon,
		Label:     before.Label,
		LabelWas:  before.LabelWas,
	}
	if inLoadBalancers(node) {
		m.Label, m.LabelWas = true, nil
		if value, labelled := node.Metadata.Labels[loadBalancerLabel]; labelled {
			m.LabelWas = &value
		}
	}
	record, err := json.Marshal(m)
	if err != nil {
		return "", err
	}
	return node.Metadata.UID, a.patchNode(ctx, markingPatch(node, string(record), notice.Reason))
}

// marksOutliveDeadline is how long after its deadline a VM may yet be going
// down. It covers the 120 s that a standard VM has to shut down.
const marksOutliveDeadline = 5 * time.Minute

// inForce reports whether the event behind the marks may still be going on.
func (a nodeAPI) inForce(m marks) bool {
	return m.BootID == a.BootID && time.Now().Before(m.expiry())
}

func (m marks) expiry() time.Time { return m.Deadline.Add(marksOutliveDeadline) }

// unmark makes one attempt to remove what the agent set on the node as read.
func (a nodeAPI) unmark(ctx context.Context, node *nodeObject, m marks) error {
	patch := patchWithoutMarks(node)
	if m.Cordon {
		patch.Spec.Unschedulable = new(false)
	}
	if m.Label {
		patch.Metadata.Labels = map[string]*string{loadBalancerLabel: m.LabelWas}
	}
	return a.patchNode(ctx, patch)
}
