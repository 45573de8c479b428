package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// Node is the Kubernetes node that this VM is. Its methods are safe to call
// concurrently, and it holds no connection between calls.
type Node struct {
	Name string
	// Kubeconfig is a file's path. Empty means the pod's ServiceAccount.
	Kubeconfig string
	// BootID tells the marks of this boot from those of an earlier one.
	BootID string
	// OwnPod is the agent's pod as namespace/name, if it runs in one.
	OwnPod string
	// DeleteFailedPods opts in to deleting the pods that a shutdown left Failed.
	DeleteFailedPods bool

	// transport replaces the network in tests.
	transport http.RoundTripper
}

// Notice is the event that a drain answers.
type Notice struct {
	ID        string
	Reason    string
	Rehearsal bool
	// Deadline gives the time by which the pods must be gone. It may move earlier.
	Deadline func() time.Time
}

// nodeAPI is the requests about one node and its pods.
type nodeAPI struct {
	*Node
	*client
}

func (n *Node) connect() (nodeAPI, error) {
	if n.transport != nil {
		return nodeAPI{n, &client{http: &http.Client{Transport: n.transport}, close: func() {}}}, nil
	}
	c, err := connect(n.Kubeconfig)
	return nodeAPI{n, c}, err
}

func (a nodeAPI) nodePath() string { return "/api/v1/nodes/" + url.PathEscape(a.Name) }

func (a nodeAPI) getNode(ctx context.Context) (*nodeObject, error) {
	var node nodeObject
	if err := a.call(ctx, http.MethodGet, a.nodePath(), nil, &node); err != nil {
		return nil, err
	}
	if node.Metadata.ResourceVersion == "" {
		return nil, errors.New("the API server's reply is not a node")
	}
	return &node, nil
}

func (a nodeAPI) podQuery() url.Values {
	return url.Values{"fieldSelector": {"spec.nodeName=" + a.Name}}
}

type podList struct {
	Kind     string `json:"kind"`
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
		Continue        string `json:"continue"`
	} `json:"metadata"`
	Items []pod `json:"items"`
}

// listPods is a consistent read. It pages, as a node can hold thousands of dead pods.
func (a nodeAPI) listPods(ctx context.Context) (pods []pod, resourceVersion string, err error) {
	query := a.podQuery()
	query.Set("limit", "500")
	for {
		var page podList
		if err := a.call(ctx, http.MethodGet, "/api/v1/pods?"+query.Encode(), nil, &page); err != nil {
			return nil, "", err
		}
		// Any other JSON would pass for an empty node.
		if page.Kind != "PodList" {
			return nil, "", errors.New("the API server's reply is not a list of pods")
		}
		pods = append(pods, page.Items...)
		if page.Metadata.Continue == "" {
			return pods, page.Metadata.ResourceVersion, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// watchPods reports each change after resourceVersion until the watch breaks.
func (a nodeAPI) watchPods(ctx context.Context, resourceVersion string, changed func(p *pod, deleted bool)) error {
	query := a.podQuery()
	query.Set("watch", "true")
	query.Set("resourceVersion", resourceVersion)
	body, err := a.open(ctx, http.MethodGet, "/api/v1/pods?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	for stream := json.NewDecoder(body); ; {
		var change struct {
			Type   string          `json:"type"`
			Object json.RawMessage `json:"object"`
		}
		if err := stream.Decode(&change); err != nil {
			return err
		}
		if change.Type != "ADDED" && change.Type != "MODIFIED" && change.Type != "DELETED" {
			return fmt.Errorf("the watch ended with %q", change.Type)
		}
		var p pod
		if err := json.Unmarshal(change.Object, &p); err != nil {
			return err
		}
		changed(&p, change.Type == "DELETED")
	}
}
