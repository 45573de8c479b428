// Package backend picks a store by the scheme of its URL. It is the only package
// that imports one.
package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store"
	"spot-agent/internal/store/folder"
	"spot-agent/internal/store/gcs"
)

// maxPrefix leaves the other half of an object's name to the agent.
const maxPrefix = 512

var byScheme = map[string]struct {
	checkBucket func(name string) error
	open        func(store.Location, store.Options) (store.Store, error)
	diagnose    func(context.Context, store.Location) []finding.Finding
	// diagnoseCost is nil for a store that bills nothing for what was deleted.
	diagnoseCost func(context.Context, store.Location, int64, time.Duration) []finding.Finding
}{
	"file": {folder.CheckHost, folder.Open, folder.Diagnose, nil},
	"gs":   {gcs.CheckBucket, gcs.Open, gcs.Diagnose, gcs.DiagnoseCost},
}

// Schemes lists what a store's URL may start with, without the "://".
func Schemes() []string { return slices.Sorted(maps.Keys(byScheme)) }

// Parse reads gs://BUCKET, gs://BUCKET/PREFIX or file:///FOLDER. Nothing in it is unescaped.
func Parse(url string) (store.Location, error) {
	scheme, rest, found := strings.Cut(url, "://")
	backend, known := byScheme[scheme]
	if !found || !known {
		return store.Location{}, errors.New("expected gs://BUCKET/PREFIX or file:///FOLDER")
	}
	bucket, prefix, _ := strings.Cut(rest, "/")
	if err := backend.checkBucket(bucket); err != nil {
		return store.Location{}, err
	}
	switch prefix = strings.TrimRight(prefix, "/"); {
	case prefix == "" && bucket == "":
		return store.Location{}, errors.New("expected file:///FOLDER, with a folder other than /")
	case prefix == "":
		return store.Location{Scheme: scheme, Bucket: bucket}, nil
	case len(prefix) > maxPrefix:
		return store.Location{}, fmt.Errorf("the prefix is longer than %d bytes", maxPrefix)
	case prefix == "." || !fs.ValidPath(prefix) || !store.IsName(prefix):
		return store.Location{}, errors.New(`the prefix has a control character, or a part that is empty, "." or ".."`)
	}
	return store.Location{Scheme: scheme, Bucket: bucket, Prefix: prefix + "/"}, nil
}

// Open prepares the store at a location from Parse, and does not contact it.
func Open(at store.Location, opts store.Options) (store.Store, error) {
	return byScheme[at.Scheme].open(at, opts)
}

// Diagnose says whether this VM could use the store, and writes nothing.
func Diagnose(ctx context.Context, at store.Location) []finding.Finding {
	return byScheme[at.Scheme].diagnose(ctx, at)
}

// DiagnoseCost estimates what the store bills for pruned checkpoints, if each save adds
// bytesPerSave. It has no finding without a timer (every is 0), and never one that fails.
func DiagnoseCost(ctx context.Context, at store.Location, bytesPerSave int64, every time.Duration) []finding.Finding {
	diagnose := byScheme[at.Scheme].diagnoseCost
	if diagnose == nil || every <= 0 {
		return nil
	}
	return diagnose(ctx, at, bytesPerSave, every)
}
