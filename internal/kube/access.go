package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"
)

// right is a permission, in the form of an access review's resourceAttributes.
type right struct {
	Verb        string `json:"verb"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
}

func (r right) String() string {
	text := strings.TrimSuffix(r.Verb+" "+r.Resource+"/"+r.Subresource, "/")
	if r.Namespace != "" {
		text += " in namespace " + r.Namespace
	}
	return text
}

func (n *Node) rights() []right {
	return []right{
		{Verb: "get", Resource: "nodes", Name: n.Name},
		{Verb: "patch", Resource: "nodes", Name: n.Name},
		{Verb: "list", Resource: "pods"},
		{Verb: "watch", Resource: "pods"},
		{Verb: "delete", Resource: "pods"},
		{Verb: "create", Resource: "pods", Subresource: "eviction"},
		{Verb: "patch", Resource: "pods", Subresource: "status"},
		{Verb: "create", Resource: "events", Namespace: eventNamespace},
	}
}

// Access is what Inspect found.
type Access struct {
	Server string
	// Missing lists the permissions that the agent needs and lacks, such as "patch nodes".
	Missing []string
	// NodeFault is why the node cannot be read or changed, if it cannot.
	NodeFault error
	// MarkedBy is the event whose marks are on the node now, if any.
	MarkedBy string
}

// Inspect asks the API server whether a drain would be allowed. It changes
// nothing. An error means that the server could not be asked.
func (n *Node) Inspect(ctx context.Context) (Access, error) {
	api, err := n.connect()
	if err != nil {
		return Access{}, err
	}
	defer api.close()
	access := Access{Server: api.server}
	for _, needed := range n.rights() {
		allowed, err := api.allows(ctx, needed)
		if err != nil {
			return Access{}, fmt.Errorf("API server %s: %w", api.server, err)
		}
		if !allowed {
			access.Missing = append(access.Missing, needed.String())
		}
	}
	node, err := api.getNode(ctx)
	if err == nil {
		m, _ := marksOn(node)
		access.MarkedBy, err = m.Event, api.tryPatch(ctx, node)
	}
	access.NodeFault = err
	return access, nil
}

func (a nodeAPI) allows(ctx context.Context, needed right) (bool, error) {
	var review struct{ Status struct{ Allowed bool } }
	request := object{"spec": object{"resourceAttributes": needed}}
	err := a.call(ctx, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", request, &review)
	return review.Status.Allowed, err
}

// tryPatch sends the real marks as a dry run, since admission control can
// refuse what the roles allow.
func (a nodeAPI) tryPatch(ctx context.Context, node *nodeObject) error {
	patch := markingPatch(node, "{}", "preemption")
	patch.Metadata.ResourceVersion = ""
	return a.call(ctx, http.MethodPatch, a.nodePath()+"?dryRun=All", patch, nil)
}
