package index

// Companions end the names of the files in which a database keeps its latest commits, or what
// undoes half of one: SQLite's and DuckDB's. They are in the order of ComparePaths.
//
// In a tree whose first entry is a file, each further entry is one of its companions, and has
// that ending for its path.
var Companions = []string{"-journal", "-wal", ".wal"}
