package turns

import "errors"

// Wrapped by a handler's error, these give the results unconfirmed and skipped.
var (
	ErrUnconfirmed = errors.New("unconfirmed")
	ErrSkipped     = errors.New("skipped")
)

// Skipped is an ErrSkipped that says why.
type Skipped string

func (s Skipped) Error() string { return string(s) }
func (Skipped) Unwrap() error   { return ErrSkipped }

// Unconfirmed is an ErrUnconfirmed that says why.
type Unconfirmed string

func (u Unconfirmed) Error() string { return string(u) }
func (Unconfirmed) Unwrap() error   { return ErrUnconfirmed }
