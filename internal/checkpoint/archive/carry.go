package archive

import (
	"maps"
	"slices"
	"sync"

	"spot-agent/internal/store"
)

// carryOver holds what uploads have sent since the last commit, so that one
// that takes over from another sends only the rest.
type carryOver struct {
	uploads []string // the IDs that were used
	files   map[stamp]*transfer

	// unanswered is the last upload that tried to commit, against generation.
	unanswered string
	generation int64
	// These back the state file up, should its disk be full.
	continues bool
	committed string
}

// transfer is one version of one file on its way to the bucket.
type transfer struct {
	upload string // the ID in its objects' names
	content
	done bool

	*assembly // nil for a file of one part
}

// assembly tracks the parts of a large file.
type assembly struct {
	folder  string
	spoiled bool // the parts cannot be joined

	mu      sync.Mutex
	parts   []store.Object // a part has a name once it is stored
	missing int
}

// add records a stored part, and reports whether it was the last.
func (a *assembly) add(part int, object store.Object) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.parts[part] = object
	a.missing--
	return a.missing == 0
}

// begin starts upload id. It forgets files that have changed since, and objects
// that m no longer protects from pruning.
func (c *carryOver) begin(id string, m *manifest, local []entry) {
	// A commit that landed unseen may have been retired and forgotten since.
	if c.unanswered != "" && m.generation != c.generation && len(m.Retired) == maxRetired {
		c.files, c.generation = nil, m.generation
	}
	previous, inUse := c.files, map[string]bool{}
	c.files = map[stamp]*transfer{}
	for i := range local {
		if t := previous[local[i].stamp]; t != nil && !m.mayDelete(t.upload) {
			c.files[local[i].stamp], inUse[t.upload] = t, true
		}
	}
	// The next commit retires these. Older ones are pruned by age.
	for _, upload := range c.uploads[max(0, len(c.uploads)-maxRetired/2):] {
		if !m.mayDelete(upload) {
			inUse[upload] = true
		}
	}
	c.uploads = append(slices.Sorted(maps.Keys(inUse)), id)
}

// made reports whether a checkpoint is this process's last, or one of the uploads
// since, which may have got through without its hearing so.
func (c *carryOver) made(id string) bool { return id == c.committed || slices.Contains(c.uploads, id) }

// endangered reports whether m lets Prune delete something that was sent.
func (c *carryOver) endangered(m *manifest) bool { return slices.ContainsFunc(c.uploads, m.mayDelete) }
