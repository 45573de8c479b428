package index

import (
	"slices"
	"testing"
)

const goldenDatabase = "testdata/v2/database.jsonl"

func TestADatabaseIsReadAndWrittenAsItsGolden(t *testing.T) {
	golden := string(readFile(t, goldenDatabase))
	ix := mustDecode(t, zipText(golden))
	var names []string
	for _, e := range ix.Entries {
		names = append(names, TopOf("copy.db", ix.Entries).Join(e.Path))
	}
	expectSame(t, []string{"copy.db", "copy.db-journal", "copy.db-wal"}, names)
	must(t, ix.Check())
	expectSame(t, golden, unzip(t, mustEncode(t, ix)))
	expectSame(t, true, slices.IsSortedFunc(Companions, ComparePaths))
}

func TestOnlyItsCompanionsMayFollowAFile(t *testing.T) {
	const journal = `"path":"-journal","type":"file"`
	for _, e := range []edit{
		{"another ending", journal, `"path":".bak","type":"file"`, "only its companions"},
		{"the shared memory", journal, `"path":"-shm","type":"file"`, "only its companions"},
		{"a path below one", journal, `"path":"-wal/x","type":"file"`, "only its companions"},
		{"a folder", journal, `"path":"-journal","type":"dir"`, "only its companions"},
		{"a symlink", journal, `"path":"-journal","type":"symlink","target":"/etc/passwd"`, "only its companions"},
		{"one twice", journal, `"path":"-wal","type":"file"`, "listed twice"},
	} {
		t.Run(e.name, func(t *testing.T) {
			_, err := decode(zipText(e.apply(t, goldenDatabase)))
			expectDamage(t, err, e.want)
		})
	}
}
