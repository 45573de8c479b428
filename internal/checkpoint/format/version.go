// Package format names what the agent keeps in a store. The packages below it read and
// write the two documents: the index of each checkpoint, and the manifest that lists them.
package format

import (
	"errors"
	"fmt"

	"spot-agent/internal/store"
)

// Version is the one that is written. Every earlier one is read.
const Version = 2

// Errors that callers tell apart with errors.Is.
var (
	ErrDamaged = errors.New("damaged")
	ErrTooNew  = errors.New("written by a newer spot-agent")
)

// CheckVersion tells a later format, which must be left alone, from damage.
func CheckVersion(version int, decodeErr error) error {
	switch {
	case version > Version:
		return fmt.Errorf("%w (format %d; this one reads up to %d)", ErrTooNew, version, Version)
	case decodeErr != nil:
		return Damaged(decodeErr)
	case version < 1:
		return Damaged(errors.New("no format version"))
	}
	return nil
}

// Damaged marks an error, unless it is nil, as a fault of what is stored. It cuts the
// message short, since a decoder quotes the whole of a value that it refuses.
func Damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %.1000w", ErrDamaged, err)
}

// IsDamage reports whether something in the store is gone, or is not what was written.
func IsDamage(err error) bool {
	return errors.Is(err, ErrDamaged) || errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrNotFound)
}
