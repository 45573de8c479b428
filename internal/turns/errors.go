package turns

import "errors"

// Wrapped by a handler's error, these give the results unconfirmed and skipped.
var (
	ErrUnconfirmed = errors.New("unconfirmed")
	ErrInside      = errors.New("the agent itself runs in it")
)

// Unconfirmed is an ErrUnconfirmed that says why.
type Unconfirmed string

func (u Unconfirmed) Error() string { return string(u) }
func (Unconfirmed) Unwrap() error   { return ErrUnconfirmed }
