package gcs

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

// record notes each request's kind, and answers those of one kind with a fault.
func record(server *gcstest.Server, failing gcstest.Op, fault gcstest.Fault) (seen func() []gcstest.Op) {
	var mu sync.Mutex
	var ops []gcstest.Op
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		mu.Lock()
		defer mu.Unlock()
		if ops = append(ops, r.Op); r.Op == failing {
			return fault
		}
		return nil
	})
	return func() []gcstest.Op { mu.Lock(); defer mu.Unlock(); return slices.Clone(ops) }
}

// leaveFolders writes and deletes objects.
func leaveFolders(t *testing.T, in store.Store, names ...string) {
	for _, name := range names {
		if err := errors.Join(create(t.Context(), in, name), in.Delete(t.Context(), name)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOnlyAHierarchicalBucketLimitsANamesFolders(t *testing.T) {
	names := func(extra int) map[string]string { // below run/
		return map[string]string{
			"50 levels of folders":           strings.Repeat("d/", 49+extra) + "a",
			"512 bytes of folders":           strings.Repeat("d", 507+extra) + "/a",
			"512 bytes after its last slash": strings.Repeat("a", 512+extra),
		}
	}
	for _, hierarchical := range []bool{false, true} {
		server, client := serve(t, gcstest.Options{Hierarchical: hierarchical, Store: gcstest.NewLean()}, store.Options{})
		seen := record(server, "", nil)
		for limit, name := range names(0) {
			if err := create(t.Context(), client, name); err != nil || slices.Contains(seen(), gcstest.GetLayout) {
				t.Errorf("%s: %v, after %s", limit, err, seen())
			}
		}
		for limit, name := range names(1) {
			if err := create(t.Context(), client, name); (err != nil) != hierarchical || err != nil && !strings.Contains(err.Error(), limit) {
				t.Errorf("hierarchical %v, past %s: %v", hierarchical, limit, err)
			}
		}
		for prefix, fits := range map[string]bool{strings.Repeat("d/", 48): true, strings.Repeat("d/", 49): false, strings.Repeat("d", 500) + "/": false} {
			findings := Diagnose(t.Context(), store.Location{Scheme: "gs", Bucket: gcstest.Bucket, Prefix: prefix})
			if last := findings[len(findings)-1]; (last.Status == finding.Pass) != (fits || !hierarchical) {
				t.Errorf("hierarchical %v: %+v", hierarchical, findings)
			}
		}
	}
}

func TestEmptyFoldersGoAndOthersStay(t *testing.T) {
	server, client := serve(t, gcstest.Options{Hierarchical: true, PageSize: 2}, noRetries(t))
	leaveFolders(t, client, "files/1/a/b/x", "files/1/c d/x", "files/2/a/x", "packs/x")
	server.Put("run/files/2/kept", nil)
	for _, c := range []struct {
		prefix, want string
		deletes      int
	}{{"files/", "[run/ run/files/ run/files/2/ run/packs/]", 5}, {"", "[run/]", 3}} {
		seen := record(server, "", nil)
		err := client.(store.Tidier).RemoveEmptyFolders(t.Context(), c.prefix)
		deletes := slices.DeleteFunc(seen(), func(op gcstest.Op) bool { return op != gcstest.DeleteFolder })
		if got := fmt.Sprint(server.Folders("")); err != nil || got != c.want || len(deletes) != c.deletes {
			t.Errorf("below %q, %d deletes left %s: %v", c.prefix, len(deletes), got, err)
		}
		leaveFolders(t, client, "files/2/kept")
	}
}

func TestAFolderThatIsFilledMeanwhileStays(t *testing.T) {
	server, client := serve(t, gcstest.Options{Hierarchical: true}, noRetries(t))
	leaveFolders(t, client, "a/b/x", "c/x")
	record(server, gcstest.List, gcstest.Then(func() { server.Put("run/a/b/new", nil) }))
	err := client.(store.Tidier).RemoveEmptyFolders(t.Context(), "")
	if got := fmt.Sprint(server.Folders("")); err != nil || got != "[run/ run/a/ run/a/b/]" {
		t.Errorf("left %s: %v", got, err)
	}
}

func TestTidyingCostsLittleWhereItCanDoNothing(t *testing.T) {
	for _, c := range []struct {
		hierarchical bool
		denied       gcstest.Op
		want         string
	}{
		{false, "", "[getStorageLayout]"},
		{true, gcstest.GetLayout, "[getStorageLayout getStorageLayout]"},
		{true, gcstest.ListFolders, "[getStorageLayout listFolders listFolders]"},
		{true, gcstest.DeleteFolder, "[getStorageLayout listFolders list deleteFolder listFolders list deleteFolder]"},
	} {
		server, client := serve(t, gcstest.Options{Hierarchical: c.hierarchical}, noRetries(t))
		leaveFolders(t, client, "a/b/c/x")
		seen := record(server, c.denied, gcstest.Status(http.StatusForbidden, ""))
		tidier := client.(store.Tidier)
		if err := errors.Join(tidier.RemoveEmptyFolders(t.Context(), ""), tidier.RemoveEmptyFolders(t.Context(), "")); err != nil || fmt.Sprint(seen()) != c.want {
			t.Errorf("without %s: %s, %v", c.denied, seen(), err)
		}
	}
}
