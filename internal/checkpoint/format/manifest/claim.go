package manifest

import "time"

// Claim says when a VM restored. Of two VMs on one prefix, the one that did so last takes over.
type Claim struct {
	// Revision and Began are those of the manifest that the VM saw. Both are zero for an empty store.
	Revision int64     `json:"revision,omitempty"`
	Began    time.Time `json:"began,omitzero"`
	// At is the time by the VM's own clock. It decides only where Revision cannot.
	At time.Time `json:"at,omitzero"`
	// Unseen marks a claim that was made without a look at the store, as by `restore --keep-local`.
	Unseen bool `json:"unseen,omitempty"`
}

// Claim is that of a VM which restores now.
func (m *Manifest) Claim(now time.Time) Claim {
	return Claim{Revision: m.Revision, Began: m.Began, At: now.UTC()}
}

// Yields reports whether the latest checkpoint's writer must give way to this claim.
func (m *Manifest) Yields(to Claim) bool {
	// A store can look empty, or hold another history, when it is not the one that it seems.
	sawThisHistory := to.Began.Equal(m.Began) || to.Began.IsZero() && to.At.Before(m.Began)
	switch {
	case !to.Unseen && !sawThisHistory:
		return false
	case !to.Unseen && to.Revision != m.Holder.Revision:
		return to.Revision > m.Holder.Revision
	}
	return !to.At.Before(m.Holder.At)
}

// Hold notes the claim by which a commit becomes the latest. One that had not seen
// this history counts from now.
func (m *Manifest) Hold(claim Claim) {
	if claim.Unseen || claim.Revision >= m.Revision || !claim.Began.IsZero() && !claim.Began.Equal(m.Began) {
		claim = Claim{Revision: m.Revision - 1, Began: m.Began, At: claim.At}
	}
	m.Holder = claim
}
