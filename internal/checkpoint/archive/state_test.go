package archive

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/event"
	"spot-agent/internal/store"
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
			if s, err := v.Preflight(t.Context()); err != nil || s.Aside == test.keeps {
				t.Errorf("preflight: %+v, %v", s, err)
			}
			if test.keeps {
				v.restore(RestoreOptions{}, KeptLocal)
			} else {
				v.expectAside(v.restore(RestoreOptions{}, Restored), files{"step": "2"})
				v.expect(saved)
			}
			if v.save(nil).Aside || !v.as(event.Instance{Name: "vm-3", ID: "3"}).save(nil).Aside {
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
		if s, _ := a.adopt(t.Context(), state{Instance: maker, ContinuedOn: "disk"}); s.ContinuedOn != "" {
			t.Errorf("took over %+v", s)
		}
	})
}

func TestStateWithAnInstanceIsStillReadAndWritten(t *testing.T) {
	const name = "state-with-instance.json"
	a := New(Config{Location: store.Location{Scheme: "gs", Bucket: "checkpoints", Prefix: prefix}, Path: "/data/ckpt", StateFile: "testdata/v1/" + name})
	s := a.loadState()
	a.StateFile = filepath.Join(t.TempDir(), name)
	must(t, a.saveState(s))
	if got := readFile(t, a.StateFile); s.Instance != maker || string(got) != string(golden(t, name)) {
		t.Errorf("read %+v, and wrote %s", s, got)
	}
}
