// Package filetime says how coarse the clock is that dates files.
package filetime

import "time"

const (
	// Tick is the longest step of that clock, which is that of a kernel at 100 Hz.
	Tick = 10 * time.Millisecond
	// Lag is more than file times lag behind the real clock.
	Lag = 2 * Tick
)
