package index

import (
	"path"
	"strings"
)

// Companions end the names of the files in which a database keeps its latest commits, or what
// undoes half of one: SQLite's and DuckDB's. They are in the order of ComparePaths.
//
// In a tree whose first entry is a file, each further entry is one of its companions, and has
// that ending for its path.
var Companions = []string{Journal, "-wal", ".wal"}

// Journal is the companion that a commit deletes.
const Journal = "-journal"

// DatabaseOf returns the path of the file that name would be a companion of, or "".
func DatabaseOf(name string) string {
	for _, ending := range Companions {
		if name == ending {
			return RootPath
		} else if database, found := strings.CutSuffix(name, ending); found && !strings.HasSuffix(database, "/") {
			return database
		}
	}
	return ""
}

// Top is where a tree lies.
type Top struct {
	Name   string
	IsFile bool
}

// TopOf puts a tree's first entry at name.
func TopOf(name string, entries []Entry) Top {
	return Top{name, len(entries) > 0 && entries[0].Kind == File}
}

// Join returns where the entry with this path lies: below a folder, or beside a file.
func (t Top) Join(name string) string {
	if t.IsFile && name != RootPath {
		return t.Name + name
	}
	return path.Join(t.Name, name)
}
