package plugin

import (
	"context"
	"fmt"
	"sync"
	"time"

	"spot-agent/internal/action"
	"spot-agent/internal/async"
	"spot-agent/internal/config/strictyaml"
)

// A call while the config is read has loadTicks of loadTick. They are counted one by
// one, so that a VM which was paused meanwhile does not pass for a hang.
const loadTicks, loadTick = 50, 100 * time.Millisecond

// guardLoad is async.GuardIn while the config is read, when a call that hangs would leave the
// VM with no plan at all.
func guardLoad[T any](method string, call func() T) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() { done <- async.GuardIn(method, func() error { value = call(); return nil }) }()
	for range loadTicks {
		if err, returned := async.Await(context.Background(), done, time.Now().Add(loadTick)); returned {
			return value, err
		}
	}
	return none, fmt.Errorf("%s did not return within %s", method, loadTicks*loadTick)
}

// Checking lends a type's Check the config's reader, until that call has ended or was
// given up.
type Checking struct {
	Name, StateDir string
	Optional       bool
	Shell          *action.Shell

	mu      sync.Mutex
	decoder *strictyaml.Decoder
	loader  *Loader
}

// Do calls use, unless it is too late.
func (c *Checking) Do(use func(*strictyaml.Decoder, *Loader)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.decoder != nil {
		use(c.decoder, c.loader)
	}
}

func (c *Checking) end() { c.Do(func(*strictyaml.Decoder, *Loader) { c.decoder = nil }) }
