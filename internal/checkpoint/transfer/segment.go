package transfer

import (
	"errors"
	"slices"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

// A file is cut in segments of this many average blocks, so that all cores can work on it.
// After an insertion, each later segment has about two new blocks.
const blocksInSegment = 512

// segment is a part of a file that is cut by itself, or a hole.
type segment struct {
	file *Unsent
	tree.Range
	// parts were sent before, and fill the segment. After the cut of a draft, they are what it has now.
	parts  []tree.Part
	refs   []index.Ref
	isDone bool
}

// divide returns the segments in order, and how many bytes they have to be read.
func (s *Sender) divide(files []Unsent) (segments []segment, size int64, _ error) {
	segments = slices.Grow(segments, len(files))
	for i := range files {
		before := len(segments)
		var err error
		if segments, err = s.appendSegments(segments, &files[i]); errors.Is(err, tree.ErrChanged) {
			segments = segments[:before]
		} else if err != nil {
			return nil, 0, err
		}
		for _, part := range segments[before:] {
			if !part.isDone {
				size += part.Size
			}
		}
	}
	return segments, size, nil
}

func (s *Sender) appendSegments(segments []segment, file *Unsent) ([]segment, error) {
	segmentSize := blocksInSegment * s.BlockSize
	dataIn := func(gap tree.Range) []tree.Range { return []tree.Range{gap} }
	if file.Sparse {
		cursor := file.Tree.NewCursor()
		defer cursor.Close()
		f, done, err := file.Open(cursor)
		if err != nil {
			return segments, err
		}
		defer done()
		dataIn = func(gap tree.Range) []tree.Range { return tree.DataIn(f, gap, s.BlockSize) }
	}
	var offset int64
	addGap := func(end int64) {
		if offset == end {
			return
		}
		for _, r := range append(dataIn(tree.Range{Offset: offset, Size: end - offset}), tree.Range{Offset: end}) {
			if hole := r.Offset - offset; hole > 0 {
				segments = append(segments, segment{file: file, Range: tree.Range{Offset: offset, Size: hole}, refs: []index.Ref{index.Ref(-hole)}, isDone: true})
			}
			for offset = r.Offset; offset < r.End(); offset = segments[len(segments)-1].End() {
				segments = append(segments, segment{file: file, Range: tree.Range{Offset: offset, Size: min(segmentSize-offset%segmentSize, r.End()-offset)}})
			}
		}
	}
	for parts := file.Parts; len(parts) > 0 && parts[0].End() <= file.Size; {
		count := 1
		for count < min(len(parts), blocksInSegment) && parts[count].Offset == parts[count-1].End() && parts[count].End() <= file.Size {
			count++
		}
		addGap(parts[0].Offset)
		segments = append(segments, segment{file: file, Range: tree.Range{Offset: offset, Size: parts[count-1].End() - offset}, parts: parts[:count]})
		offset, parts = parts[count-1].End(), parts[count:]
	}
	addGap(file.Size)
	return segments, nil
}

// runsOf groups segments for one worker, so that neighbours share a pack.
func runsOf(segments []segment, packSize int64) (runs [][]segment) {
	const maxRun = 256
	for len(segments) > 0 {
		count := 0
		for size := int64(0); count < min(len(segments), maxRun) && size < packSize; count++ {
			size += segments[count].Size
		}
		runs, segments = append(runs, segments[:count]), segments[count:]
	}
	return runs
}

// join gives each file what its segments have found.
func join(segments []segment) {
	for len(segments) > 0 {
		file, isWhole := segments[0].file, true
		var refs []index.Ref
		var parts []tree.Part
		for ; len(segments) > 0 && segments[0].file == file; segments = segments[1:] {
			part := &segments[0]
			if isWhole = isWhole && part.isDone; refs == nil {
				refs = part.refs
			} else {
				refs = append(refs, part.refs...)
			}
			parts = append(parts, part.parts...)
		}
		if file.IsDraft {
			file.Parts = parts
		} else if isWhole {
			file.Refs = refs
		}
	}
}
