package event

import (
	"crypto/sha256"
	"encoding/hex"
)

// NoResume stands for the Definition of a handler that cannot have a resume.
const NoResume = "none"

// Definition is a handler's config, kept so that its resume outlives a change to it.
type Definition struct {
	ID string `json:"id"`
	// Text may hold secrets, and is no part of any record.
	Text []byte `json:"-"`
}

// NewDefinition names text by its content.
func NewDefinition(text []byte) Definition {
	sum := sha256.Sum256(text)
	return Definition{hex.EncodeToString(sum[:]), text}
}
