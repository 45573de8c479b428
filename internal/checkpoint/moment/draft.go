package moment

import (
	"slices"
	"sync"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/scratch"
	"spot-agent/internal/proc/openfiles"
)

const (
	// quickCopy is how much of a file is copied sooner than it is sent ahead.
	quickCopy = 8 << 20
	// largestCopy is the same for a database, whose blocks may all have changed again by the time they arrive.
	largestCopy = 512 << 20
)

// Drafts returns the large files that are being written, and of which much is unsent. With saves, that
// includes those of a save under way. Send each, and give it to Drafted.
func (f *Folder) Drafts(withSaves bool) (drafts []*tree.Version) {
	room := sync.OnceValue(scratch.MemoryRoom)
	var copied int64
	for _, known := range f.present() {
		isSave := known.role == openfiles.Saving
		if known.open == nil && !f.isRestless(known) || isSave && !withSaves {
			continue
		}
		// The last part was cut where the file then ended.
		parts, limit := known.draft[:max(0, len(known.draft)-1)], int64(quickCopy)
		if !isSave && f.mayRewrite(known) {
			limit = max(limit, min(largestCopy, room()/2)-copied)
		}
		var sentUpTo int64
		if len(parts) > 0 {
			sentUpTo = parts[len(parts)-1].End()
		}
		if unsent := known.entry.Size - sentUpTo; unsent <= limit && !isSave {
			copied += unsent
		} else if unsent > limit {
			drafts = append(drafts, &tree.Version{Entry: known.entry, Tree: known.tree, Held: known.handle, IsDraft: true, Parts: parts})
		}
	}
	return drafts
}

// Redrafts returns the drafts that may have gone stale, to be compared with their files and sent again.
func (f *Folder) Redrafts() (drafts []*tree.Version) {
	for _, known := range f.present() {
		if known.draft != nil && known.role != openfiles.Saving && f.mayRewrite(known) {
			drafts = append(drafts, &tree.Version{Entry: known.entry, Tree: known.tree, Held: known.handle, IsDraft: true, Parts: known.draft, MayDiffer: true})
		}
	}
	return drafts
}

// Drafted notes what was sent of a draft.
func (f *Folder) Drafted(v *tree.Version) {
	if known := f.files[idOf(v.Entry)]; known != nil {
		known.draft = v.Parts
	}
}

// DraftParts lists what was sent of the files that a moment would copy.
func (f *Folder) DraftParts() (parts []tree.Part) {
	for _, known := range f.present() {
		if f.isLive(known) {
			parts = append(parts, known.draft...)
		}
	}
	return parts
}

// DropDraftParts forgets those that did not arrive.
func (f *Folder) DropDraftParts(isLost func(tree.Part) bool) {
	for _, known := range f.present() {
		if f.isLive(known) {
			known.draft = slices.DeleteFunc(slices.Clone(known.draft), isLost)
		}
	}
}

// isLive reports whether a moment has to copy the file, because it will not stay as it is.
func (f *Folder) isLive(known *file) bool {
	return known.open != nil && known.role != openfiles.Saving || known.open == nil && f.isRestless(known)
}

// mayRewrite is false for a file that is only appended to, as far as anything shows.
func (f *Folder) mayRewrite(known *file) bool {
	h := f.habits[known.entry.Path]
	return known.open != nil && known.open.IsUpdated || h != nil && h.isRewritten
}
