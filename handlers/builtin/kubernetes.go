package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/kube"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

func init() { handlers.Register("kubernetes", func() handlers.Runner { return &kubernetes{} }) }

var validNodeName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)

// kubernetes taints and empties this node, and puts it back in service.
type kubernetes struct {
	handlers.Action
	Node             string        `yaml:"node"`
	Kubeconfig       handlers.Path `yaml:"kubeconfig"`
	DeleteFailedPods bool          `yaml:"delete_failed_pods"`

	node     kube.Node
	optional bool
}

func (h *kubernetes) Check(c *handlers.Config) {
	h.optional = c.Optional
	// The kubelet, too, names its node after the host, in lower case.
	hostname, _ := os.Hostname()
	h.node = kube.Node{
		Name:             strings.ToLower(strings.TrimSpace(cmp.Or(h.Node, os.Getenv("NODE_NAME"), hostname))),
		Kubeconfig:       string(h.Kubeconfig),
		BootID:           proc.BootID(),
		OwnPod:           kube.OwnPod(),
		DeleteFailedPods: h.DeleteFailedPods,
	}
	if h.Node != "" && !validNodeName.MatchString(h.node.Name) {
		c.Errorf(&h.Node, "%q cannot be a node's name; without `node`, $NODE_NAME or else the host name is used", h.Node)
	} else if own := os.Getenv("NODE_NAME"); h.node.OwnPod != "" && own != "" && h.node.Name != own {
		// All agents share one ConfigMap, and no policy can keep their evictions off the named node.
		c.Errorf(&h.Node, "this pod is on node %s, and would empty %s when its own VM goes; remove `node`", own, h.node.Name)
	}
}

func (h *kubernetes) Describe() string {
	return humanize.Join(", ", h.Action.Describe(), "taint node "+h.node.Name+" and evict its pods")
}

// nodeUnits run the pods that an eviction waits for.
var nodeUnits = []string{"kubelet.service", "containerd.service", "crio.service", "docker.service", "cri-docker.service", "k3s.service", "k3s-agent.service", "rke2-agent.service"}

func (h *kubernetes) Traits() handlers.Traits {
	return handlers.Traits{
		Once: true, CleanSkip: true, Units: nodeUnits,
		Caution: "it really evicts the pods of node " + h.node.Name + ", and deletes those that a disruption budget holds; " +
			"the node is put back in service afterwards, but its pods are not",
	}
}

// Run empties the node however the ask went.
func (h *kubernetes) Run(ctx context.Context, turn *handlers.Turn) error {
	askErr := h.Action.Run(ctx, turn)
	notice := kube.Notice{ID: turn.EventID, Reason: string(turn.Reason), Rehearsal: turn.Rehearsal, Deadline: turn.Deadline}
	summary, err := h.node.Drain(ctx, notice, func(progress string) { turn.Progress("%s", progress) })
	if err != nil {
		return h.absence(err)
	}
	turn.Progress("%s", summary)
	// An optional target's absence must not turn a drain that took place into `skipped`.
	if askErr == nil || h.optional && errors.Is(askErr, handlers.ErrNotRunning) {
		return nil
	}
	return fmt.Errorf("%w; %s", askErr, summary)
}

// absence lets `optional` cover a machine that is in no cluster.
func (h *kubernetes) absence(err error) error {
	if h.optional && errors.Is(err, kube.ErrNoCluster) {
		return fmt.Errorf("%w: %w", handlers.ErrNotRunning, err)
	}
	return err
}

func (h *kubernetes) Resume(ctx context.Context, turn *handlers.Turn) error {
	err := h.node.Resume(ctx, turn.EventID, turn.Log)
	if h.optional && errors.Is(err, kube.ErrNoCluster) {
		return nil // only its ask ran
	}
	return err
}

func (h *kubernetes) Serve(ctx context.Context, host handlers.Host) { h.node.Reclaim(ctx, host.Log) }

func (h *kubernetes) Diagnose(ctx context.Context, _ handlers.Host) (findings []finding.Finding) {
	const check = "kubernetes"
	if _, err := kube.CriticalGrace(); err != nil {
		findings = append(findings, finding.Failed(check, err.Error(), "set it in the DaemonSet to the node pool's shutdownGracePeriodCriticalPodsSeconds"))
	}
	access, err := h.node.Inspect(ctx)
	if h.optional && errors.Is(err, kube.ErrNoCluster) {
		return append(findings, finding.Passed(check, "%v; it is optional", h.absence(err)))
	} else if err != nil {
		return append(findings, finding.Failed(check, err.Error(),
			"run the agent from its DaemonSet, or set `kubeconfig` to a file with working credentials"))
	}
	if len(access.Missing) > 0 {
		return append(findings, finding.Failed(check, "the agent's account may not "+strings.Join(access.Missing, ", "),
			"bind it to the roles of packaging/kubernetes/rbac.yaml"))
	}
	findings = append(findings,
		finding.Passed(check, "the agent's account has every permission that it needs at %s", access.Server),
		finding.Of("node", access.NodeFault, "node "+h.node.Name+" can be tainted",
			"set `node` or $NODE_NAME to this machine's name in `kubectl get nodes`"))
	if access.MarkedBy != "" {
		findings = append(findings, finding.Warned("node", "node "+h.node.Name+" is out of service for event "+access.MarkedBy,
			"if that event is over, restart the agent: it lifts the marks 5 minutes after their deadline"))
	}
	return findings
}
