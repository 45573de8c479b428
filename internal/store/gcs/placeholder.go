package gcs

import (
	"cmp"
	"fmt"
	"os"

	"spot-agent/internal/store"
)

// placeholder is the bucket of the manual and the examples. Bucket names are global, so a line
// that is pasted as it stands would hand a job to a stranger, or restore a stranger's code.
const placeholder = "my-bucket"

// emulatorOf is "" for a client of the real service.
func emulatorOf(opts store.Options) string { return cmp.Or(opts.Emulator, os.Getenv(EmulatorEnv)) }

// refusePlaceholder comes before any use of the network or of credentials.
func refusePlaceholder(at store.Location, opts store.Options) error {
	if at.Bucket != placeholder || emulatorOf(opts) != "" {
		return nil
	}
	return fmt.Errorf("gs://%s is %w: use a bucket of your own", placeholder, store.ErrPlaceholder)
}
