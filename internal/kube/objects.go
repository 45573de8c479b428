package kube

import (
	"encoding/json"
	"net/url"
	"slices"
	"time"
)

// The structs here hold only the fields of the API's objects that the agent reads.

// object is the body of a request, written out as its JSON is.
type object map[string]any

// strategicPatch adds to a list where a plain patch would replace it.
type strategicPatch object

type objectMeta struct {
	Name            string            `json:"name,omitempty"`
	Namespace       string            `json:"namespace,omitempty"`
	UID             string            `json:"uid,omitempty"`
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
}

type nodeObject struct {
	Metadata struct {
		objectMeta
		Labels        map[string]string `json:"labels"`
		ManagedFields []managedFields   `json:"managedFields"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable bool    `json:"unschedulable"`
		Taints        []taint `json:"taints"`
	} `json:"spec"`
}

// managedFields is the API server's own note of which client last set a field.
type managedFields struct {
	Manager string `json:"manager"`
	Fields  struct {
		Metadata struct {
			Labels map[string]json.RawMessage `json:"f:labels"`
		} `json:"f:metadata"`
		Spec struct {
			Unschedulable json.RawMessage `json:"f:unschedulable"`
		} `json:"f:spec"`
	} `json:"fieldsV1"`
}

type taint struct {
	Key       string `json:"key"`
	Value     string `json:"value,omitempty"`
	Effect    string `json:"effect"`
	TimeAdded string `json:"timeAdded,omitempty"`
}

type pod struct {
	Metadata struct {
		objectMeta
		Owners               []owner   `json:"ownerReferences"`
		DeletionTimestamp    time.Time `json:"deletionTimestamp,omitzero"`
		DeletionGraceSeconds int64     `json:"deletionGracePeriodSeconds"`
	} `json:"metadata"`
	Spec struct {
		PriorityClass string `json:"priorityClassName"`
		GraceSeconds  *int64 `json:"terminationGracePeriodSeconds"`
	} `json:"spec"`
	Status struct {
		Phase  string `json:"phase"`
		Reason string `json:"reason"`
	} `json:"status"`
}

type owner struct {
	Kind       string `json:"kind"`
	UID        string `json:"uid"`
	Controller bool   `json:"controller"`
}

func (p *pod) String() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

func (p *pod) path() string {
	return "/api/v1/namespaces/" + url.PathEscape(p.Metadata.Namespace) + "/pods/" + url.PathEscape(p.Metadata.Name)
}

// controller is the zero owner for a bare pod.
func (p *pod) controller() owner {
	if i := slices.IndexFunc(p.Metadata.Owners, func(o owner) bool { return o.Controller }); i >= 0 {
		return p.Metadata.Owners[i]
	}
	return owner{}
}

// belongsToNode is true of DaemonSet and mirror pods, which cannot move.
func (p *pod) belongsToNode() bool {
	_, mirror := p.Metadata.Annotations["kubernetes.io/config.mirror"]
	return mirror || p.controller().Kind == "DaemonSet"
}

func (p *pod) critical() bool {
	return p.Spec.PriorityClass == "system-cluster-critical" || p.Spec.PriorityClass == "system-node-critical"
}

// ended means that no container runs or will run again.
func (p *pod) ended() bool { return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" }

// failedByShutdown matches the two reasons that only the kubelet's shutdown
// manager gives: for a pod that it stopped, and for one that it refused.
func (p *pod) failedByShutdown() bool {
	return p.Status.Phase == "Failed" && (p.Status.Reason == "Terminated" || p.Status.Reason == "NodeShutdown")
}

// ownGrace is the grace period that the pod asks for.
func (p *pod) ownGrace() time.Duration {
	if p.Spec.GraceSeconds == nil {
		return 30 * time.Second
	}
	return seconds(*p.Spec.GraceSeconds)
}

// seconds converts a grace period. The API takes a negative one as 1 s, and
// allows values that would overflow a Duration.
func seconds(n int64) time.Duration {
	const year = 365 * 24 * 60 * 60
	if n < 0 {
		return time.Second
	}
	return time.Duration(min(n, year)) * time.Second
}

// deletion names the pod by UID too: a StatefulSet's replacement has the same
// name, and a retry must not hit it.
func (p *pod) deletion(grace time.Duration) object {
	return object{"gracePeriodSeconds": int64(grace / time.Second), "preconditions": object{"uid": p.Metadata.UID}}
}

func (p *pod) eviction(grace time.Duration) object {
	return object{
		"apiVersion":    "policy/v1",
		"kind":          "Eviction",
		"metadata":      objectMeta{Name: p.Metadata.Name, Namespace: p.Metadata.Namespace},
		"deleteOptions": p.deletion(grace),
	}
}
