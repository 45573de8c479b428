package archive

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/needs"
)

// withDatabase returns a VM whose Path is a file with this name.
func withDatabase(t *testing.T, server *gcstest.Server, name string) vm {
	v := newVM(t, server)
	v.Path = v.file(name)
	return v
}

func (v vm) writeBeside(f files) { archivetest.Write(v.t, filepath.Dir(v.Path), f) }

// expectBeside checks all that is in the folder of Path, but for aside folders.
func (v vm) expectBeside(want files) {
	v.t.Helper()
	got := contents(v.t, filepath.Dir(v.Path))
	for name := range got {
		if strings.HasPrefix(name, tree.AsideName) {
			delete(got, name)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		v.t.Errorf("(-want +got):\n%s", diff)
	}
}

const sqliteShell = `
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in sys.argv[2:]:
    rows = db.execute(statement).fetchall()
print(rows, flush=True)
sys.stdin.read()
`

// startSQLite returns the last statement's rows. The database stays open until kill.
func startSQLite(t *testing.T, path string, statements ...string) (rows string, kill func()) {
	t.Helper()
	needs.Program(t, "python3")
	shell := exec.Command("python3", append([]string{"-S", "-c", sqliteShell, path}, statements...)...)
	shell.Stderr = os.Stderr
	_, inErr := shell.StdinPipe()
	out, outErr := shell.StdoutPipe()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755), inErr, outErr, shell.Start())
	kill = func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}
	t.Cleanup(kill)
	rows, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return strings.TrimSpace(rows), kill
}

func killSQLiteAfter(t *testing.T, path string, statements ...string) {
	t.Helper()
	_, kill := startSQLite(t, path, statements...)
	kill()
}

func expectSum(t *testing.T, path string, want int) {
	t.Helper()
	rows, kill := startSQLite(t, path, "select sum(n), (select * from pragma_integrity_check) from t")
	if kill(); rows != fmt.Sprintf("[(%d, 'ok')]", want) {
		t.Errorf("%s has %s, want the sum %d", path, rows, want)
	}
}

// The tests with SQLite are not parallel: a child has copies of other tests' descriptors until its exec.
func TestCommitsInTheWALArrive(t *testing.T) {
	server := gcstest.Start(t, gcstest.Options{})
	source, next := withDatabase(t, server, "app.db"), withDatabase(t, server, "renamed.db")
	next.Exclude = globs(t, "*-wal") // it is about what lies below a folder
	killSQLiteAfter(t, source.Path, "pragma journal_mode=wal", "create table t(n)", "insert into t values (1)")
	first := source.save(nil)
	source.restore(RestoreOptions{}, UpToDate)
	source.restore(RestoreOptions{Force: true}, Restored)

	killSQLiteAfter(t, source.Path, "insert into t values (2)")
	source.restore(RestoreOptions{}, KeptLocal)
	source.save(nil)
	if result := next.restore(RestoreOptions{}, Restored); result.Files != 2 || !next.save(nil).Unchanged {
		t.Errorf("restored %+v", result)
	}
	expectSum(t, next.Path, 3)

	// The old disk comes back after another VM has gone on, and has folded its WAL in.
	killSQLiteAfter(t, next.Path, "insert into t values (4)", "pragma journal_mode=delete")
	if result := next.restore(RestoreOptions{}, KeptLocal); result.Missing != 0 {
		t.Errorf("%d files are said to be missing", result.Missing)
	}
	next.save(nil)
	source.expectAside(source.restore(RestoreOptions{}, Restored), nil)
	source.expectBeside(files{"app.db": string(readFile(t, next.Path))})

	source.restore(RestoreOptions{Checkpoint: first.ID}, Restored)
	expectSum(t, source.Path, 1)
}

func TestAHotJournalArrivesAndUndoesHalfACommit(t *testing.T) {
	server := gcstest.Start(t, gcstest.Options{})
	source, next := withDatabase(t, server, "app.db"), withDatabase(t, server, "app.db")
	killSQLiteAfter(t, source.Path,
		"create table t as with recursive c(i) as (select 1 union all select i+1 from c limit 200) select 1 n, zeroblob(2000) from c",
		"pragma cache_size=2", "begin", "update t set n = 2")
	source.save(nil)
	next.restore(RestoreOptions{}, Restored)
	half := string(readFile(t, next.Path))
	if expectSum(t, next.Path, 200); half == string(readFile(t, next.Path)) {
		t.Error("the journal had nothing to undo")
	}
}

func TestCommitsThatOnlyTheLocalWALHasAreNewerWork(t *testing.T) {
	server := gcstest.Start(t, gcstest.Options{})
	v := withDatabase(t, server, "app.db")
	killSQLiteAfter(t, v.Path, "create table t(n)", "insert into t values (1)", "pragma journal_mode=wal")
	v.save(nil)
	_, kill := startSQLite(t, v.Path, "insert into t values (2)")
	v.expectRefusal(RestoreOptions{Force: true}, tree.ErrInUse)
	kill()
	must(t, os.Remove(v.StateFile))
	v.expectRefusal(RestoreOptions{}, ErrNewerLocal)

	// The checkpoint holds the main file, but the WAL is of no use without it.
	aside := v.restore(RestoreOptions{Force: true}, Restored).MovedAside
	if aside == nil || !slices.Equal(aside.Names, []string{"app.db", "app.db-wal"}) {
		t.Fatalf("moved aside %+v", aside)
	}
	expectSum(t, filepath.Join(aside.Folder, "app.db"), 3)
	expectSum(t, v.Path, 1)

	_, kill = startSQLite(t, v.Path, "insert into t values (2)")
	defer kill()
	must(t, os.Remove(v.Path))
	v.expectRefusal(RestoreOptions{}, tree.ErrInUse)
}

func TestStaleCompanionsLeaveEvenWithoutTheirDatabase(t *testing.T) {
	stale := files{"db-wal": "stale", "db-journal": "stale", "db.wal": "stale", "db-shm": "not SQLite's"}
	for name, put := range map[string]func(*testing.T, *gcstest.Server){
		"format 2": func(t *testing.T, server *gcstest.Server) {
			source := withDatabase(t, server, "db")
			source.writeBeside(files{"db": "123456789"})
			source.save(nil)
		},
		"format 1": func(t *testing.T, server *gcstest.Server) {
			putFormatOne(t, server)
			lines := slices.Collect(strings.Lines(string(golden(t, "v1/index.jsonl"))))
			header, file := strings.Replace(lines[0], `"files":4`, `"files":1`, 1), strings.Replace(lines[6], `"path":"step 7/model.pt"`, `"path":"."`, 1)
			server.Put(prefix+"indexes/"+goldenID+".jsonl.gz", gzipped([]byte(header+file)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := start(t)
			put(t, server)
			v := withDatabase(t, server, "db")
			v.writeBeside(stale)
			v.writeBeside(files{"db.bak": "a neighbour"})
			aside := v.restore(RestoreOptions{}, Restored).MovedAside
			v.expectBeside(files{"db": "123456789", "db.bak": "a neighbour"})
			if aside == nil || len(aside.Names) != len(stale) || !cmp.Equal(stale, contents(t, aside.Folder)) {
				t.Errorf("moved aside %+v", aside)
			}
		})
	}
}

func TestACutNeverLeavesADatabaseWithCompanionsOfAnotherAge(t *testing.T) {
	server := start(t)
	saved, local := files{"db": "new", "db-wal": "new"}, files{"db": "old", "db-journal": "old", "db-wal": "old", "db-shm": "old"}
	source := withDatabase(t, server, "db")
	source.writeBeside(saved)
	source.save(nil)
	for n := 1; n < len(saved)+len(local); n++ {
		v := withDatabase(t, server, "db")
		if v.writeBeside(local); !v.cutAt(n) {
			t.Fatalf("fewer than %d renames", n)
		}
		if _, err := os.Stat(v.Path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("after %d renames the database can be opened: %v", n, err)
		}
		if _, err := v.try(t.Context()); err == nil {
			t.Errorf("after %d renames the upload did not refuse", n)
		}
		v.writeBeside(files{"db": "begun from nothing"})
		if result, err := v.try(t.Context()); err == nil && !result.isAside() {
			t.Fatalf("after %d renames new work became the latest", n)
		}
		v.restore(RestoreOptions{}, Restored)
		if v.expectBeside(saved); !v.save(nil).Unchanged {
			t.Errorf("after %d renames the next restore did not finish the job", n)
		}
	}
}

func TestADatabaseIsFetchedIntoAFolderWhole(t *testing.T) {
	saved := files{"app.db": "new", "app.db-wal": "new"}
	for name, c := range map[string]struct {
		path string
		only []string
	}{
		"a file": {"app.db", nil}, "only the file": {"app.db", []string{"*.db"}},
		"of a folder": {".", []string{"*.db"}}, "by its companion": {".", []string{"*-wal"}},
	} {
		t.Run(name, func(t *testing.T) {
			server := start(t)
			source, v := newVM(t, server), newVM(t, server)
			source.write(saved)
			source.write(files{"log": "not asked for"})
			source.Path = source.file(c.path)
			source.save(nil)
			v.writeOld(files{"app.db-journal": "stale", "app.db-shm": "stale", "notes": "mine"})
			result := v.restore(RestoreOptions{IntoFolder: true, Only: globs(t, c.only...)}, Restored)
			v.expectAside(result, files{"app.db-journal": "stale", "app.db-shm": "stale"})
			v.expectContents(files{"app.db": "new", "app.db-wal": "new", "notes": "mine"})
		})
	}
}

func TestCompanionsAreExportedUnderTheirRealNames(t *testing.T) {
	server := start(t)
	v := withDatabase(t, server, "app.db")
	v.Export = Export{Files: globs(t, "app.db*"), To: func(context.Context) (store.Location, error) {
		return store.Location{Scheme: "gs", Bucket: gcstest.Bucket, Prefix: "out/"}, nil
	}}
	v.writeBeside(files{"app.db": "pages", "app.db-wal": "commits"})
	if v.save(nil); string(server.Get("out/app.db")) != "pages" || string(server.Get("out/app.db-wal")) != "commits" {
		t.Errorf("exported %v", server.Names("out/"))
	}
}
