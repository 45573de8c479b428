package unfinished

import (
	"bytes"
	"encoding/binary"
	"path"
	"strings"
)

// zipEnd starts the last record of a zip, which up to 64 KiB of comment may follow.
const zipEnd, zipTail = "PK\x05\x06", 22 + 64<<10

const pickleStop, pickleMemoize = '.', 0x94

// lengthWidths has the opcodes of a frame, and of the large values that stand between frames. Each is followed by a length of this many bytes.
var lengthWidths = map[byte]int64{0x95: 8, 'B': 4, 'X': 4, 0x8d: 8, 0x8e: 8, 0x96: 8}

// LacksEnding reports whether a file is evidently cut short: a zip (as PyTorch, NumPy and Keras write), a pickle
// or a JSON document that lacks what those end with. It is false for any other file, or one that cannot be read.
func LacksEnding(name string, size int64, readAt func(p []byte, offset int64) bool) bool {
	read := func(offset, count int64) []byte {
		if data := make([]byte, count); readAt(data, offset) {
			return data
		}
		return nil
	}
	tail := func(count int64) []byte { return read(size-min(size, count), min(size, count)) }
	lacksStop := func() bool {
		end := tail(1)
		return end != nil && end[0] != pickleStop
	}
	extension := strings.ToLower(path.Ext(name))
	isPickle, isJSON := extension == ".pkl" || extension == ".pickle", extension == ".json"
	if size == 0 {
		return isPickle || isJSON || extension == ".pt" || extension == ".pth" || extension == ".ckpt" || extension == ".npz"
	}
	switch start := read(0, min(size, 4)); {
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		end := tail(zipTail)
		return end != nil && !bytes.Contains(end, []byte(zipEnd))
	case isPickle && len(start) > 1 && start[0] == 0x80 && start[1] >= 3: // PyTorch's old format has raw data after version 2
		return lacksStop()
	case bytes.HasPrefix(start, []byte("\x80\x04\x95")), bytes.HasPrefix(start, []byte("\x80\x05\x95")): // a pickle, whatever its name
		return lacksStop() && overruns(size, read)
	case isJSON && len(start) > 0 && (start[0] == '{' || start[0] == '['):
		end := bytes.TrimSpace(tail(64))
		return len(end) > 0 && end[len(end)-1] != '}' && end[len(end)-1] != ']'
	}
	return false
}

// overruns reports whether a pickle's frames go on to the end of the file, or past it. A whole one may have other data after it.
func overruns(size int64, read func(offset, count int64) []byte) bool {
	const mostFrames = 1 << 16
	at := int64(2)
	for range mostFrames {
		// This has the last byte of the frame before, an opcode and its length.
		head := read(at-1, min(10, size-at+1))
		if len(head) > 1 && head[1] == pickleMemoize { // too little to be given a frame
			at++
			continue
		} else if len(head) < 2 || lengthWidths[head[1]] == 0 {
			return len(head) == 1
		}
		var length [8]byte
		width := lengthWidths[head[1]]
		copy(length[:width], head[2:])
		if at += 1 + width + int64(min(binary.LittleEndian.Uint64(length[:]), uint64(size))); at > size {
			return head[0] != pickleStop
		}
	}
	return false
}
