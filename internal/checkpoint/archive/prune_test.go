package archive

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/store/gcs/gcstest"
)

func TestPruneKeepsExactlyWhatIsNeeded(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	old := newID(time.Now().Add(-48 * time.Hour))
	want := []string{
		prefix + manifestName, prefix + "notes.txt", prefix + "files/mine", prefix + "files/" + old + "x/f", prefix + "indexes/" + old,
		prefix + "parts/2020/a", prefix + "nested/files/" + old + "/f", "run2/files/" + old + "/f",
		prefix + partsFolder + newID(time.Now().Add(-time.Hour)) + "/1/0", // may still be running
	}
	for _, name := range slices.Concat(want[1:], []string{prefix + partsFolder + old + "/1/0", fileObject(old, "f")}) {
		server.Put(name, []byte("x"))
	}
	want = append(want, fileObject(v.save(files{"still": "1", "step": "0"}).ID, "still"))

	// A cut upload's objects go as soon as this VM commits a later one.
	v.write(files{"step": "cut"})
	ctx, cancel := context.WithCancel(t.Context())
	once(server, gcstest.Insert, "/step", func() gcstest.Fault { return gcstest.Then(cancel) })
	if _, err := v.try(ctx); err == nil {
		t.Fatal("the upload was not cut")
	}
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Delete {
			t.Errorf("an upload deleted %s", r.Object)
		}
		return nil
	})
	for step := 1; step <= 5; step++ {
		if id := v.save(files{"step": fmt.Sprint(step)}).ID; step > 5-DefaultKeep {
			want = append(want, fileObject(id, "step"), prefix+indexName(id))
		}
	}
	server.SetHook(nil)
	v.prune()
	slices.Sort(want)
	if diff := cmp.Diff(want, server.Names("")); diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}
	expectLatest(t, server, v.tree())
}

func TestPruneDeletesNothingWhenItCannotTellWhatIsNeeded(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.Keep, v.abandonAfter = 1, -time.Hour
	v.save(files{"still": "1", "step": "1"})
	index := prefix + indexName(v.save(files{"step": "2"}).ID)
	for _, damage := range []func(){
		func() { server.Put(prefix+manifestName, []byte("{")) },
		func() { server.Remove(prefix + manifestName) },
		func() { server.Put(index, []byte("x")) },
		func() { server.Remove(index) },
	} {
		manifest := server.Get(prefix + manifestName)
		damage()
		if deleted, err := v.Prune(t.Context()); deleted != 0 || err == nil {
			t.Errorf("deleted %d: %v", deleted, err)
		}
		server.Put(prefix+manifestName, manifest)
	}
}
