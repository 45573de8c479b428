package storage

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

// startUnused is for VMs that have no business with a bucket.
func startUnused(t *testing.T) *gcstest.Server {
	server := start(t)
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		t.Errorf("a request: %v", r)
		return nil
	})
	return server
}

// expectNames checks which files lie below a folder.
func expectNames(t *testing.T, folder string, want ...string) {
	t.Helper()
	var got []string
	harness.Must(t, filepath.WalkDir(folder, func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			got = append(got, path[len(folder)+1:])
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", folder, got, want)
	}
}

func TestAFolderStoreCarriesTheWorkFromVMToVM(t *testing.T) {
	server, url := startUnused(t), "file://"+t.TempDir()+"/run"
	keys := "restore: true, upload: '" + url + "'"
	first := newVM(t, server, keys)
	expectText(t, first.restore(0), "has no checkpoint yet")
	first.write(files{"weights": random(1, 2*mib), "state/step": "1"})
	harness.WantText(t, first.preempt(event.OK).Detail, "uploaded 2 files (2.0 MiB) to "+url+": sent 2.0 MiB")
	work := first.tree()
	harness.Must(t, os.RemoveAll(first.Dir))

	second := newVM(t, server, keys)
	expectText(t, second.restore(0), "restored .*: 2 files, 2.0 MiB")
	second.expect(work)
	second.expectFinding("upload", finding.Pass, "the latest checkpoint is")
	harness.Must(t, os.Rename(second.Path("data/weights"), second.Path("data/renamed")))
	second.write(files{"state/step": "20"})
	expectText(t, second.preempt(event.OK).Detail, "sent 2 B at .*, reused 2.0 MiB; checkpoint [^;]*$")

	third := newVM(t, server, keys)
	third.restore(0)
	third.expect(second.tree())
}

func TestAFolderStoreOnAMissingDiskIsNotAnEmptyOne(t *testing.T) {
	v := newVM(t, startUnused(t), "restore: true, upload: 'file://$DIR/disk/jobs/train/run'")
	harness.WantText(t, v.restore(1), "not restored: the folder "+v.Path("disk")+" does not exist")
	v.write(files{"model": "1"})
	harness.WantText(t, v.preempt(event.Failed).Error, "upload to file://"+v.Path("disk"))
	if _, err := os.Lstat(v.Path("disk")); !os.IsNotExist(err) {
		t.Errorf("the store was made on the boot disk: %v", err)
	}
}
