package unfinished

import (
	"bytes"
	"path"
	"strings"
)

// zipEnd starts the last record of a zip, which up to 64 KiB of comment may follow.
const zipEnd, zipTail = "PK\x05\x06", 22 + 64<<10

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
	extension := strings.ToLower(path.Ext(name))
	isPickle, isJSON := extension == ".pkl" || extension == ".pickle", extension == ".json"
	if size == 0 {
		return isPickle || isJSON || extension == ".pt" || extension == ".pth" || extension == ".ckpt" || extension == ".npz"
	}
	switch start := read(0, min(size, 4)); {
	case string(start) == "PK\x03\x04":
		end := tail(zipTail)
		return end != nil && !bytes.Contains(end, []byte(zipEnd))
	// PyTorch's old format has raw data after version 2. From version 4 on, a frame shows a pickle whatever its name.
	case len(start) > 2 && start[0] == 0x80 && (isPickle && start[1] >= 3 || (start[1] == 4 || start[1] == 5) && start[2] == 0x95):
		end := tail(1)
		return end != nil && end[0] != '.'
	case isJSON && len(start) > 0 && (start[0] == '{' || start[0] == '['):
		end := bytes.TrimSpace(tail(64))
		return len(end) > 0 && end[len(end)-1] != '}' && end[len(end)-1] != ']'
	}
	return false
}
