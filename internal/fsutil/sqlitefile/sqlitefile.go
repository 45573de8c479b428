// Package sqlitefile recognises the files of a SQLite database. Each is opened anew for a transaction,
// so time says nothing of it; and the database is sound only with all of them.
package sqlitefile

import (
	"encoding/binary"
	"os"
	"regexp"
)

const magic = "SQLite format 3\x00"

// ReadAt fills a buffer from a file, and reports whether it could.
type ReadAt func(into []byte, offset int64) bool

var companion = regexp.MustCompile(`-(journal|wal|shm|mj[0-9A-F]{9})$`)

// DatabaseOf returns the path of the database whose journal or index this would be, or "".
func DatabaseOf(path string) string {
	if ending := companion.FindStringIndex(path); ending != nil {
		return path[:ending[0]]
	}
	return ""
}

// Is reports whether a file is a database, or belongs to one.
func Is(path string, readAt ReadAt) bool {
	if database := DatabaseOf(path); database != "" {
		info, err := os.Lstat(database)
		return err == nil && info.Mode().IsRegular()
	}
	return header(len(magic), readAt) != nil
}

// LacksPages reports whether a database is shorter than its header says, as a copy that broke off is.
func LacksPages(size int64, readAt ReadAt) bool {
	fields := header(32, readAt)
	if fields == nil {
		return false
	}
	pageSize := int64(binary.BigEndian.Uint16(fields[16:]))
	if pageSize == 1 {
		pageSize = 1 << 16
	}
	return size < pageSize*int64(binary.BigEndian.Uint32(fields[28:]))
}

func header(length int, readAt ReadAt) []byte {
	if start := make([]byte, length); readAt(start, 0) && string(start[:len(magic)]) == magic {
		return start
	}
	return nil
}
