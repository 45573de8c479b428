package model

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spot-agent/internal/store"
)

const (
	vmCount  = 3
	stepTime = 150 * time.Millisecond
	day      = 24 * time.Hour
)

// world is one run. Only the schedule's goroutine touches it, while all others are blocked.
type world struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	dir    string
	seen   map[event]int
	step   int
	log    []string

	keep        int
	mustRestore bool
	// faults and crowding, in percent, say how often a request goes wrong, and how often a VM other than the first acts.
	faults, crowding int

	network  *network
	vms      []*vm
	made     int // counts VMs
	tasks    []*task
	versions []*version
	shadow
	oracle
}

func newWorld(t *testing.T, seed uint64, mustRestore bool, dir string, r *remote, seen map[event]int) *world {
	w := &world{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), dir: dir, seen: seen, mustRestore: mustRestore, network: &network{remote: r}}
	w.keep, w.faults, w.crowding = 1+w.random.IntN(3), pick(w, []int{3, 6, 12}), pick(w, []int{25, 50, 75})
	w.shadow, w.oracle = newShadow(), oracle{commits: map[string]*commit{}}
	time.Sleep(100 * 365 * day) // past the change times that the kernel gives files
	for range vmCount {
		w.vms = append(w.vms, w.newVM())
	}
	return w
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func (w *world) note(format string, args ...any) {
	w.log = append(w.log, fmt.Sprintf("%4d ", w.step)+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("keep: %d; the steps:\n%s\nFAULT: %s\nTo repeat it: go test ./test/model -seed %d -seeds 1 -steps %d",
		w.keep, strings.Join(w.log, "\n"), fmt.Sprintf(format, args...), w.seed, *steps)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.fail("%v", err)
	}
}

func (w *world) run(steps int) {
	defer func() {
		for _, t := range w.tasks {
			t.cancel()
		}
		synctest.Wait()
	}()
	for w.step < steps {
		w.act()
		w.pass(stepTime)
	}
	w.rest(day + time.Hour)
	w.restoreAll()
	w.rest(31 * day)
	if *trace {
		w.t.Log(strings.Join(w.log, "\n"))
	}
	if kept := len(w.kept); kept > w.keep {
		w.fail("%d checkpoints are kept after a month of rest", kept)
	}
}

// pass ends a step, and judges the tasks that have ended.
func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	w.collect()
	if w.step++; w.step%100 == 0 {
		runtime.GC()
	}
}

func (w *world) act() {
	moving := slices.DeleteFunc(slices.Clone(w.tasks), func(t *task) bool { return t.stalledUntil > w.step })
	switch n := w.random.IntN(1000); {
	case n < 8:
		d := pick(w, []time.Duration{time.Minute, time.Hour, day + time.Hour, day + time.Hour, 16 * day, 31 * day})
		w.note("%s pass", d)
		w.pass(d)
	case n < 12, n < 100 && len(w.tasks) == 0 && w.lastCopied() < len(w.history)-1:
		w.loseManifest()
	case n < 14:
		w.rest(day + time.Hour)
	case n < 50:
		w.moveOrphans(w.chance(70))
	case len(moving) > 0 && n < 800:
		w.move(pick(w, moving))
	case w.chance(w.crowding):
		w.use(w.random.IntN(vmCount))
	default:
		w.use(0)
	}
}

// nextRequests returns one of a task's requests, or all that do the same to packs: how many those are is not up to the seed.
func (w *world) nextRequests(t *task) []*request {
	held := w.network.find(func(r *request) bool { return r.task == t && !r.isOrphan.Load() })
	if len(held) == 0 {
		return nil
	} else if first := pick(w, slices.CompactFunc(slices.Clone(held), areAlike)); first.isPack() {
		return slices.DeleteFunc(held, func(r *request) bool { return !areAlike(r, first) })
	} else {
		return []*request{first}
	}
}

func areAlike(a, b *request) bool { return a.isPack() && b.isPack() && a.op == b.op }

// move gives a task's next request its fate. The manifest's write has the worst luck.
func (w *world) move(t *task) {
	requests := w.nextRequests(t)
	if len(requests) == 0 {
		return
	}
	first, faults := requests[0], w.faults
	if isAtRisk := first.op == "replace" || first.op == "read" && first.isPack(); isAtRisk && w.chance(15) {
		w.outrun(t)
		return
	}
	if first.op == "replace" {
		faults *= 5
	}
	if !w.chance(faults) {
		w.deliver(requests)
		return
	}
	if w.chance(50) {
		for _, r := range requests[:(len(requests)+1)/2] {
			w.land(r)
		}
	}
	switch n := w.random.IntN(10); {
	case n < 5:
		t.stalledUntil = w.step + pick(w, []int{10, 40, 120})
		w.note("%s stalls at %s %s", t, first.op, first.name)
	case n < 8:
		w.note("%s is at %s %s", t, first.op, first.name)
		w.kill(t.vm)
	case first.op == "replace" && first.landed && n == 8:
		// The client tries again, and meets its own write.
		w.note("%s will hear of a conflict", t)
		first.err, t.stalledUntil = store.ErrConflict, w.step+pick(w, []int{0, 60})
	default:
		w.note("%s hears that %s %s failed", t, first.op, first.name)
		t.isDisturbed = true
		w.network.answer(first, errNetwork)
	}
}

// outrun holds a task while another VM saves until nothing that the task has seen is kept, and prunes.
// Chance alone would seldom line that up.
func (w *world) outrun(slow *task) {
	i := slices.IndexFunc(w.vms, func(v *vm) bool {
		return v != slow.vm && v.base != nil && v.base == w.latest() && !w.isRunning(v, "upload", "restore", "prune")
	})
	if i < 0 {
		return
	}
	fast := w.vms[i]
	w.note("%s outruns %s", fast.name, slow)
	finishNewest := func() {
		t := w.tasks[len(w.tasks)-1]
		for w.collect(); slices.Contains(w.tasks, t); w.pass(stepTime) {
			w.deliver(w.nextRequests(t))
		}
	}
	for range w.keep {
		w.work(fast)
		w.upload(fast, timer)
		finishNewest()
	}
	w.prune(fast)
	finishNewest()
}

func (w *world) deliver(requests []*request) {
	for _, r := range requests {
		w.land(r)
	}
	for _, r := range requests {
		w.network.answer(r, r.err)
	}
}

// land lets a request take effect.
func (w *world) land(r *request) {
	if r.landed {
		return
	}
	r.landed, r.err = true, w.network.remote.do(r.call)
	if r.err != nil {
		w.note("  %s: %s %s: %.40v", r.task, r.op, r.name, r.err)
	} else {
		w.note("  %s: %s %s", r.task, r.op, r.name)
	}
	w.observe(r)
}

// moveOrphans lands or drops the writes whose senders have gone.
func (w *world) moveOrphans(land bool) {
	for _, r := range w.network.find(func(r *request) bool { return r.isOrphan.Load() }) {
		if land {
			w.land(r)
		}
		w.network.answer(r, nil)
	}
}

// finish lets all tasks run to their end.
func (w *world) finish() {
	for w.collect(); len(w.tasks) > 0; w.pass(stepTime) {
		w.deliver(w.nextRequests(pick(w, w.tasks)))
	}
}

// rest stops all work for a time. After that, one prune must leave the store tidy.
func (w *world) rest(d time.Duration) {
	w.note("all rest for %s", d)
	w.finish()
	w.moveOrphans(true)
	if w.isLost {
		v := w.vms[0]
		w.work(v)
		w.upload(v, timer)
		w.finish()
	}
	w.pass(d)
	w.prune(w.vms[0])
	w.finish()
	w.checkTidy()
}

// loseManifest deletes or spoils it. The design has no answer to two cases, so those are left out:
// a write that expects no manifest is on its way, or a copy is.
func (w *world) loseManifest() {
	onTheirWay := w.network.find(func(r *request) bool {
		isCreating := r.expectsNone || r.task.sawNoManifest && r.name == "commits/" && r.landed
		return isCreating || r.isOrphan.Load() && !r.isPack()
	})
	if w.isLost || len(w.history) == 0 || len(onTheirWay) > 0 {
		return
	}
	spoil := w.chance(30)
	if copied := w.lastCopied(); copied < len(w.history)-1 && len(w.tasks) > 0 || copied < 0 {
		return
	}
	w.note("the manifest is lost (spoiled: %t)", spoil)
	w.must(w.network.remote.do(func(ctx context.Context, s store.Store) error {
		if !spoil {
			return s.Delete(ctx, manifestName)
		}
		_, generation, err := s.Read(ctx, manifestName, 1<<20)
		if err != nil {
			return err
		}
		return s.Replace(ctx, manifestName, fmt.Appendf(nil, `{"cut short at %d`, w.step), generation)
	}))
	w.judgeLoss()
}
