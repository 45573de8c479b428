// Package builtin registers the handler types that every agent has, one in each file.
// They meet the agent only through package handlers, as another module's types do.
package builtin

import "spot-agent/handlers"

func init() { handlers.Register("hook", func() handlers.Runner { return &hook{} }) }

// hook asks and waits, and adds nothing.
type hook struct{ handlers.Action }

func (h *hook) Check(c *handlers.Config) { h.Require(c) }

func (h *hook) Traits() handlers.Traits { return handlers.Traits{OnlyAsks: true} }
