package unfinished

import (
	"path"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/proc/openfiles"
)

// Hollow lists the files of saves that a power cut has emptied. A filesystem commits a new name within seconds,
// and its bytes only half a minute later, so a save that nothing synced can look whole and hold nothing.
//
// Such a file is empty, is from before this boot, and belongs to a save. Those like it in the last
// commit all have content, and the job has written none with content since. Bytes reach the disk in about the order
// of their writing, so no later part of that save has content either.
func Hollow(entries []index.Entry, committed func() []index.Entry, boot time.Time, isEvidence func(*index.Entry) bool) []*index.Entry {
	empty := index.Select(entries, func(e *index.Entry) bool {
		return e.Kind == index.File && e.Size == 0 && e.Modified.Before(boot) && !openfiles.HasLogName(e.Path)
	})
	if len(empty) == 0 {
		return nil
	}
	hasContent, lastWhole := map[string]bool{}, map[string]time.Time{}
	for _, e := range index.Select(committed(), func(e *index.Entry) bool { return e.Kind == index.File }) {
		family := Family(e.Path)
		soFar, isKnown := hasContent[family]
		hasContent[family] = e.Size > 0 && (soFar || !isKnown)
	}
	for _, e := range index.Select(entries, func(e *index.Entry) bool { return e.Kind == index.File && e.Size > 0 }) {
		if family := Family(e.Path); e.Modified.After(lastWhole[family]) {
			lastWhole[family] = e.Modified
		}
	}
	var hollow []*index.Entry
	for _, e := range empty {
		family := Family(e.Path)
		if !hasContent[family] || lastWhole[family].After(e.Modified) {
			continue
		}
		save := SaveOf(e, entries, committed(), isEvidence)
		isLaterPart := func(other index.Entry) bool {
			return other.Kind == index.File && other.Size > 0 && other.Modified.After(e.Modified) && !isEvidence(&other)
		}
		if save != "" && !slices.ContainsFunc(Below(entries, placeOf(entries, save)), isLaterPart) {
			hollow = append(hollow, e)
		}
	}
	return hollow
}

// SaveOf returns the save that a file belongs to: a new numbered folder, or the file itself. It is "" for any other file.
func SaveOf(file *index.Entry, entries, committed []index.Entry, isEvidence func(*index.Entry) bool) string {
	if folder := NumberedFolder(file.Path); folder != index.RootPath && Find(committed, folder) == nil {
		if IsNamedAsSave(folder) || len(index.Select(Below(entries, placeOf(entries, folder)), isEvidence)) > 0 {
			return folder
		}
	}
	if isEvidence(file) || IsNamedAsSave(path.Base(file.Path)) {
		return file.Path
	}
	return ""
}
