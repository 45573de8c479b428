package builtin

import (
	"time"

	"spot-agent/handlers"
	"spot-agent/internal/ui/humanize"
)

func init() { handlers.Register("drain", func() handlers.Runner { return &drain{} }) }

// drain gives load balancers time to see /ready fail before it asks.
type drain struct {
	handlers.Action
	Delay time.Duration `yaml:"delay"`
}

func (h *drain) Check(c *handlers.Config) {
	if h.Delay == 0 {
		h.Require(c, "a `delay`")
	}
}

// A drain that names no server is there for whichever the load balancer still sends to.
func (h *drain) Traits() handlers.Traits {
	return handlers.Traits{Delay: h.Delay, Once: true, OnlyAsks: true, Servers: h.Idle()}
}

func (h *drain) Describe() string {
	if h.Delay == 0 {
		return h.Action.Describe()
	}
	return humanize.Join(", ", "wait "+humanize.Duration(h.Delay), h.Action.Describe())
}
