package model

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing/synctest"
	"time"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/store"
)

// Why a VM uploads.
const timer, notice, rehearsal = "periodic", "preemption", archive.ReasonRehearsal

// vm is a disk, and the agent that runs on it.
type vm struct {
	name, dir string
	agent     *archive.Archive
	hasBooted bool
	// wasRefused has a person come and decide.
	wasRefused bool
	standing
}

func (v *vm) path() string      { return filepath.Join(v.dir, "work") }
func (v *vm) stateFile() string { return filepath.Join(v.dir, "state.json") }

func (w *world) newVM() *vm {
	w.made++
	v := &vm{name: fmt.Sprint("vm", w.made)}
	v.dir = filepath.Join(w.dir, v.name)
	w.must(os.Mkdir(v.dir, 0o755))
	w.startAgent(v)
	return v
}

func (w *world) startAgent(v *vm) {
	v.hasBooted, v.agent = false, archive.New(archive.Config{
		Location: store.Location{Scheme: "model"}, Store: w.network,
		Path: v.path(), StateFile: v.stateFile(), Keep: w.keep, MustRestore: w.mustRestore,
	})
}

// task is an upload, a restore or a prune.
type task struct {
	vm     *vm
	kind   string
	cancel context.CancelFunc
	done   chan error
	judge  func(error)

	stalledUntil int
	// isDisturbed says that it has a reason to fail, and isDead that nobody saw its result.
	isDisturbed, isDead       bool
	sawNoManifest, wroteIndex bool
	listedCopies              time.Time

	began   int
	beganAt time.Time
	// before is how its VM stood when it began. listings are all that the store has had since.
	before   standing
	listings []*listing
	// reason and commit are an upload's.
	reason string
	commit *commit
}

func (t *task) String() string { return t.vm.name + " " + t.kind }

func (w *world) start(v *vm, kind string, limit time.Duration, run func(context.Context) error) *task {
	t := &task{vm: v, kind: kind, done: make(chan error, 1), began: w.step, beganAt: time.Now(), before: v.standing, listings: []*listing{w.listing}}
	t.sawNoManifest = w.isLost
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), taskKey{}, t), limit)
	t.cancel, w.tasks = cancel, append(w.tasks, t)
	go func() { t.done <- run(ctx) }()
	return t
}

func (w *world) collect() {
	synctest.Wait()
	for i := 0; i < len(w.tasks); i++ {
		if t := w.tasks[i]; len(t.done) > 0 {
			err := <-t.done
			t.cancel()
			t.isDisturbed = t.isDisturbed || t.isDead || errors.Is(err, context.DeadlineExceeded)
			w.tasks = slices.Delete(w.tasks, i, i+1)
			t.judge(err)
			synctest.Wait()
			i = -1 // it may have ended others
		}
	}
}

func (w *world) isRunning(v *vm, kinds ...string) bool {
	return slices.ContainsFunc(w.tasks, func(t *task) bool { return t.vm == v && slices.Contains(kinds, t.kind) })
}

// forever is the limit of a task on a VM that may be suspended.
const forever = 1000 * day

// use has a VM, or a person at it, do something.
func (w *world) use(slot int) {
	v, n := w.vms[slot], w.random.IntN(100)
	switch {
	case n < 16:
		if !w.isRunning(v, "prune") {
			w.prune(v)
		}
	case w.isRunning(v, "upload", "restore"):
	case !v.hasBooted && w.mustRestore && w.chance(90), !v.hasBooted && w.chance(40):
		w.restore(v, archive.RestoreOptions{})
	case v.wasRefused && w.chance(60):
		force := w.chance(70)
		w.restore(v, archive.RestoreOptions{Force: force, KeepLocal: !force})
	case n < 22:
		w.note("%s loses its power", v.name)
		w.kill(v)
	case n < 27:
		w.restore(v, archive.RestoreOptions{})
	case n < 33 && len(w.kept) > 0:
		w.restore(v, archive.RestoreOptions{Checkpoint: pick(w, w.kept).id, Force: w.chance(50)})
	case n < 36 && v.version != nil:
		w.touch(v)
	case n < 44:
		w.work(v)
	default:
		if v.version == nil || w.chance(75) {
			w.work(v)
		}
		w.upload(v, pick(w, []string{timer, timer, timer, timer, timer, notice, rehearsal}))
	}
}

func (w *world) work(v *vm) {
	old := v.version.contents()
	next := w.nextFiles(old)
	for w.versionWith(next) != nil {
		next = w.nextFiles(old)
	}
	w.writeFiles(v.path(), old, next)
	v.version, v.hasBooted = &version{len(w.versions) + 1, v.version, next}, true
	w.versions = append(w.versions, v.version)
	w.note("%s works: %s follows %s", v.name, v.version, v.version.parent)
}

func (w *world) touch(v *vm) {
	name := pick(w, slices.Sorted(maps.Keys(v.version.files)))
	w.note("%s touches %s", v.name, name)
	w.awaitFileClock()
	w.must(os.Chtimes(filepath.Join(v.path(), name), time.Now(), time.Now()))
	v.isTouched = true
}

func (w *world) upload(v *vm, reason string) {
	w.note("%s uploads %s (%s)", v.name, v.version, reason)
	limit := forever
	if reason != timer {
		limit = 25 * time.Second
	}
	var result archive.UploadResult
	agent := v.agent
	t := w.start(v, "upload", limit, func(ctx context.Context) (err error) {
		result, err = agent.Upload(ctx, archive.UploadOptions{Instance: v.name, Reason: reason, Unsynced: true})
		return err
	})
	t.reason, t.judge = reason, func(err error) {
		w.note("%s ends: %q, unchanged: %t, setback: %v, warning: %v, error: %v", t, result.ID, result.Unchanged, result.Setback, result.Warning, err)
		w.judgeUpload(t, result, err)
		if t.isDead {
			return
		}
		w.must(agent.SaveState())
		if reason == notice && w.chance(70) {
			w.kill(v)
		}
	}
}

func (w *world) restore(v *vm, opts archive.RestoreOptions) {
	w.note("%s restores over %s (checkpoint: %q, force: %t, keep local: %t)", v.name, v.version, opts.Checkpoint, opts.Force, opts.KeepLocal)
	v.hasBooted, v.wasRefused = true, false
	var result archive.RestoreResult
	agent := v.agent
	t := w.start(v, "restore", forever, func(ctx context.Context) (err error) {
		result, err = agent.Restore(ctx, opts)
		return err
	})
	t.judge = func(err error) {
		w.note("%s ends: %s %q, damage: %v, error: %v", t, result.Outcome, result.Checkpoint.ID, result.Damage, err)
		w.judgeRestore(t, opts, result, err)
	}
}

func (w *world) prune(v *vm) {
	w.note("%s prunes", v.name)
	agent := v.agent
	t := w.start(v, "prune", forever, func(ctx context.Context) error {
		_, err := agent.Prune(ctx)
		return err
	})
	t.judge = func(err error) {
		if w.note("%s ends: %v", t, err); err != nil && !t.isDisturbed && !t.sawNoManifest {
			w.fail("%s failed for no reason: %v", t, err)
		}
	}
}

// kill cuts a VM's power. It then boots on the same disk, or with its work folder wiped, or another takes its place.
func (w *world) kill(v *vm) {
	state, err := os.ReadFile(v.stateFile())
	for _, t := range w.tasks {
		if t.vm == v {
			t.isDead = true
			t.cancel()
		}
	}
	w.collect()
	if !errors.Is(err, fs.ErrNotExist) { // undo what the tasks wrote as they ended
		w.must(errors.Join(err, os.WriteFile(v.stateFile(), state, 0o600)))
	} else {
		w.must(os.RemoveAll(v.stateFile()))
	}
	switch n := w.random.IntN(10); {
	case n < 3:
		fresh := w.newVM()
		w.note("%s dies, and %s takes its place", v.name, fresh.name)
		w.vms[slices.Index(w.vms, v)] = fresh
		w.must(os.RemoveAll(v.dir))
	case n == 3:
		w.note("%s dies, and boots with its folder wiped", v.name)
		w.must(os.RemoveAll(v.path()))
		v.wipe()
		w.startAgent(v)
		w.restore(v, archive.RestoreOptions{}) // or it looks like a job that has deleted its files
	default:
		w.note("%s dies, and boots on the same disk", v.name)
		w.startAgent(v)
	}
}
