package archive

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/mountns"
)

var maker = event.Instance{Name: "vm-1", Zone: "us-central1-a", ID: "1234567890123456789", Project: "42"}

// as returns the same disk under another VM.
func (v vm) as(instance event.Instance) vm {
	v = v.restarted()
	v.MustRestore, v.Instance = true, func() event.Instance { return instance }
	return v
}

func TestStateBelongsToTheInstanceThatMadeIt(t *testing.T) {
	for name, test := range map[string]struct {
		maker, next event.Instance
		keeps       bool
	}{
		"recreated":           {maker, event.Instance{Name: maker.Name, Zone: maker.Zone, ID: "2", Project: maker.Project}, true},
		"renamed":             {maker, event.Instance{Name: "vm-2", Zone: maker.Zone, ID: maker.ID, Project: maker.Project}, true},
		"no metadata server":  {maker, event.Instance{}, true},
		"state with no maker": {event.Instance{}, maker, true},
		"from an image":       {maker, event.Instance{Name: "vm-2", Zone: maker.Zone, ID: "2", Project: maker.Project}, false},
		"in another project":  {maker, event.Instance{Name: maker.Name, Zone: maker.Zone, ID: "2", Project: "43"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVM(t, start(t)).as(test.maker)
			v.save(files{"step": "1"})
			saved := v.tree()
			v.write(files{"step": "2"})
			v = v.as(test.next)
			if s, err := v.Preflight(t.Context()); err != nil || (s.Setback == nil) != test.keeps {
				t.Errorf("preflight: %+v, %v", s, err)
			}
			if test.keeps {
				v.restore(RestoreOptions{}, KeptLocal)
			} else {
				v.expectAside(v.restore(RestoreOptions{}, Restored), files{"step": "2"})
				v.expect(saved)
			}
			if v.save(nil).isAside() || !v.as(event.Instance{Name: "vm-3", ID: "3"}).save(files{"step": "3"}).isAside() {
				t.Error("the state does not belong to the VM that restored, and to it alone")
			}
		})
	}
}

func TestAnUploadWaitsAMomentToLearnWhoseStateItHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		a := New(Config{Instance: func() event.Instance {
			if time.Since(began) < identityTimeout/2 {
				return event.Instance{}
			}
			return event.Instance{Name: "vm-2"}
		}})
		if s := a.adopt(t.Context(), state{Instance: maker, Continued: true}); s.Continued {
			t.Errorf("took over %+v", s)
		}
	})
}

func TestAFullStateFolderFailsNoRestoreOrUpload(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, "mount -t tmpfs -o size=4k none . && cd $PWD && head -c 4096 /dev/zero >filler")
		server := gcstest.Start(t, gcstest.Options{})
		source, v := newVM(t, server), newVM(t, server)
		source.save(files{"step": "1"})
		v.MustRestore, v.StateFile = true, filepath.Join(dir, "ckpt.json")
		if result := v.restore(RestoreOptions{}, Restored); len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "no space left") {
			t.Errorf("warnings: %q", result.Warnings)
		}
		v.expect(source.tree())

		// The daemon is another process than the one that restored.
		v = v.restarted()
		v.write(files{"step": "2"})
		if result, err := v.try(t.Context()); err != nil || result.isAside() || !errors.Is(result.Warning, syscall.ENOSPC) {
			t.Errorf("%+v, %v", result, err)
		}
		expectLatest(t, server, v.tree())
	})
}

func TestStateVouchesForNothingUntilTheFilesAreOnTheDisk(t *testing.T) {
	v := newVM(t, start(t))
	first := v.save(files{"step": "1"})
	v.write(files{"step": "2"})
	second, err := v.Upload(t.Context(), UploadOptions{Unsynced: true})
	if must(t, err); v.restarted().loadState().Checkpoint != first.ID {
		t.Error("the state was written before the caller had synced")
	}
	if must(t, v.SaveState()); v.restarted().loadState().Checkpoint != second.ID {
		t.Error("the state was not written")
	}
}

func TestALateNoteOfAnUploadDoesNotUndoARollback(t *testing.T) {
	v := newVM(t, start(t))
	good := v.save(files{"step": "good"})
	v.write(files{"step": "bad"})
	_, err := v.Upload(t.Context(), UploadOptions{Unsynced: true})
	must(t, err)
	v.restarted().restore(RestoreOptions{Checkpoint: good.ID, Force: true}, Restored)
	must(t, v.SaveState(), os.RemoveAll(v.Path))
	if got := v.restarted().restore(RestoreOptions{}, Restored); got.Checkpoint.ID != good.ID {
		t.Errorf("restored %s", got.Checkpoint.ID)
	}
}

func TestARestoreNotesItsFilesAsAScanFindsThem(t *testing.T) {
	server := start(t)
	source, absent, empty := newVM(t, server), newVM(t, server), newVM(t, server)
	source.write(files{"top": "1", "sub/private": "2"})
	source.setACL("sub/private", oneReader(1001))
	must(t, os.Link(source.file("top"), source.file("sub/link")), os.MkdirAll(empty.Path, 0o755))
	source.save(nil)
	for _, v := range []vm{absent, empty} {
		v.restore(RestoreOptions{}, Restored)
		found, err := tree.Scan(t.Context(), v.Path, nil)
		must(t, err)
		found.Close()
		if s := v.loadState(); !bytes.Equal(s.Stamps, found.Stamps()) || s.Attributes != found.Attributes() {
			t.Error("the next upload would take them for changed")
		}
	}
}
