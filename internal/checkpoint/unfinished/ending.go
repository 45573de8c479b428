package unfinished

import (
	"bytes"
	"encoding/binary"
	"path"
	"strings"
)

// zipEnd starts the last record of a zip, which up to 64 KiB of comment may follow.
const zipEnd, zipTail = "PK\x05\x06", 22 + 64<<10

// pickleHead is the length of a pickle's version and of the start of its first frame.
const pickleHead = 11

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
	lacksStop := func(end int64) bool {
		last := read(end-1, 1)
		return last != nil && last[0] != '.'
	}
	extension := strings.ToLower(path.Ext(name))
	isPickle, isJSON := extension == ".pkl" || extension == ".pickle", extension == ".json"
	if size == 0 {
		return isPickle || isJSON || extension == ".pt" || extension == ".pth" || extension == ".ckpt" || extension == ".npz"
	}
	switch start := read(0, min(size, pickleHead)); {
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		end := tail(zipTail)
		return end != nil && !bytes.Contains(end, []byte(zipEnd))
	case isPickle && len(start) > 1 && start[0] == 0x80 && start[1] >= 3: // PyTorch's old format has raw data after version 2
		return lacksStop(size)
	case len(start) == pickleHead && (bytes.HasPrefix(start, []byte("\x80\x04\x95")) || bytes.HasPrefix(start, []byte("\x80\x05\x95"))):
		// A frame shows a pickle whatever its name. One that ends in its first frame may be a header with raw data after it.
		frame := int64(min(binary.LittleEndian.Uint64(start[3:]), uint64(size)))
		return lacksStop(size) && lacksStop(min(pickleHead+frame, size))
	case isJSON && len(start) > 0 && (start[0] == '{' || start[0] == '['):
		end := bytes.TrimSpace(tail(64))
		return len(end) > 0 && end[len(end)-1] != '}' && end[len(end)-1] != ']'
	}
	return false
}
