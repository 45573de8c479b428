package archive

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
)

func TestPruneKeepsExactlyWhatIsNeeded(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	old := format.NewID(time.Now().Add(-48 * time.Hour))
	want := []string{
		prefix + format.ManifestName, prefix + "notes.txt", prefix + "files/mine", prefix + "files/" + old + "x/f", prefix + "indexes/" + old,
		prefix + "parts/2020/a", prefix + "nested/files/" + old + "/f", "run2/files/" + old + "/f",
		prefix + "packs/mine", prefix + "commits/notes.json",
		prefix + format.NewPackName(format.NewID(time.Now().Add(-time.Hour))), // may still be running
	}
	for _, name := range slices.Concat(want[1:], []string{prefix + "parts/" + old + "/1/0", prefix + "files/" + old + "/f", prefix + format.NewPackName(old)}) {
		server.Put(name, []byte("x"))
	}
	want = append(want, v.packOf(v.save(files{"still": "1"}).ID, "still"))

	// A cut upload's objects go as soon as this VM commits a later one.
	v.write(files{"step": "cut"})
	ctx, cancel := context.WithCancel(t.Context())
	once(server, gcstest.Insert, format.PackFolder, func() gcstest.Fault { return gcstest.Then(cancel) })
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
		if id := v.save(files{"step": fmt.Sprint("step ", step)}).ID; step > 5-DefaultKeep {
			want = append(want, v.packOf(id, "step"), prefix+format.IndexName(id))
		}
	}
	server.SetHook(nil)
	v.prune()
	copies := slices.DeleteFunc(server.Names(prefix+format.CopyFolder), func(name string) bool { return slices.Contains(want, name) })
	if len(copies) != 1 || !bytes.Equal(server.Get(copies[0]), server.Get(prefix+format.ManifestName)) {
		t.Errorf("copies of the manifest: %v", copies)
	}
	want = append(want, copies...)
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
	latest := prefix + format.IndexName(v.save(files{"step": "2"}).ID)
	for _, damage := range []func(){
		func() { server.Put(prefix+format.ManifestName, []byte("{")) },
		func() { server.Remove(prefix + format.ManifestName) },
		func() { server.Put(latest, []byte("x")) },
		func() { server.Remove(latest) },
	} {
		manifest := server.Get(prefix + format.ManifestName)
		damage()
		if pruned, err := v.Prune(t.Context()); pruned.Deleted != 0 || err == nil {
			t.Errorf("deleted %d: %v", pruned.Deleted, err)
		}
		server.Put(prefix+format.ManifestName, manifest)
	}
}

func TestTheStoreHoldsAtMostTwiceWhatIsKept(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.Keep = 1
	// Each upload leaves one file of its pack behind for good.
	for round := range 8 {
		f := files{fmt.Sprint("result-", round): random(round, block/4)}
		for i := range 8 {
			f[fmt.Sprint("scratch-", i)] = random(100*(round+1)+i, block/4)
		}
		result := v.save(f)
		if v.prune(); result.Sent != 9*block/4 {
			t.Errorf("round %d sent %d bytes", round, result.Sent)
		}
		if stored := storedBytes(server, prefix+format.PackFolder); stored > 2*result.Bytes {
			t.Errorf("round %d: %d bytes stored for %d", round, stored, result.Bytes)
		}
	}
	expectLatest(t, server, v.tree())
	v.restore(RestoreOptions{}, UpToDate)
}
