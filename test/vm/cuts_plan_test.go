//go:build vm

package vm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"spot-agent/test/vm/cuts/work"
)

// cutsPerSeed is short enough to replay, and long enough for one cut to meet what another has left.
const cutsPerSeed = 8

// One seed in coldSeeds boots cold.
const coldSeeds = 7

// phase is a part of a VM's life.
type phase string

const (
	inEarlyBoot phase = "early boot"
	inBoot      phase = "boot"
	inRestore   phase = "restore"
	inJobStart  phase = "a job's restore or thaw"
	inRunning   phase = "running"
	inFinish    phase = "a job's end"
	inHandlers  phase = "handlers"
	inWaiting   phase = "after the handlers"
	inShutdown  phase = "shutdown"
	inPowerOff  phase = "powered off"
)

var phases = []phase{inEarlyBoot, inBoot, inRestore, inJobStart, inRunning, inFinish, inHandlers, inWaiting, inShutdown, inPowerOff}

// spans is about how long each phase lasts, on the guest's clock or, in the early boot, on the host's.
// It only aims the cuts: no verdict depends on it.
var spans = map[phase]time.Duration{
	inEarlyBoot: 15 * time.Second, inBoot: 200 * time.Millisecond, inRestore: 150 * time.Millisecond, inJobStart: 500 * time.Millisecond,
	inRunning: 3500 * time.Millisecond, inFinish: 200 * time.Millisecond, inHandlers: 500 * time.Millisecond, inWaiting: time.Second,
	inShutdown: 200 * time.Millisecond,
}

type notice string

const (
	noNotice     notice = "no notice"
	byKey        notice = "the key"
	byButton     notice = "the button"
	keyAndButton notice = "the key and the button"
)

// moment is some time after a phase has begun.
type moment struct {
	phase phase
	after time.Duration
}

func (m moment) String() string { return fmt.Sprintf("%s into %q", m.after, m.phase) }

// lifePlan is one boot of a VM, up to its cut.
type lifePlan struct {
	isFresh  bool
	notice   notice
	noticeAt moment
	// finishes names the jobs that are told to finish.
	finishes []string
	cutAt    moment
}

func (p lifePlan) String() string {
	text := "the same disk; "
	if p.isFresh {
		text = "a fresh disk; "
	}
	if text += string(p.notice); p.notice != noNotice {
		text += " " + p.noticeAt.String()
	}
	if len(p.finishes) > 0 {
		text += "; finishing " + strings.Join(p.finishes, ", ")
	}
	return text + "; the cut " + p.cutAt.String()
}

// seedPlan is all that a seed decides.
type seedPlan struct {
	// bootsCold has each life boot the kernel from the disk that was cut. That takes most of a life's time, so
	// the other seeds start from a snapshot of an OS that is up, and has yet to mount that disk and start the agent.
	bootsCold  bool
	workloads  []workload
	hasHook    bool
	longNotice bool
	lives      []lifePlan
	// endsFresh gives a fresh disk to the life that follows the last cut.
	endsFresh bool
}

func planSeed(seed uint64) seedPlan {
	random := rand.New(rand.NewPCG(seed, 0))
	plan := seedPlan{bootsCold: seed%coldSeeds == 0, hasHook: random.IntN(2) == 0, longNotice: random.IntN(5) == 0}
	// One job and one service go by turns, so that a few seeds in a row have every kind.
	kinds := []kind{jobKinds[seed%uint64(len(jobKinds))], serviceKinds[seed%uint64(len(serviceKinds))]}
	if extra := pick(random, slices.Concat(jobKinds, serviceKinds)...); random.IntN(2) == 0 && !slices.Contains(kinds, extra) {
		kinds = append(kinds, extra)
	}
	for _, k := range kinds {
		plan.workloads = append(plan.workloads, planWorkload(random, k))
	}
	for i := range cutsPerSeed {
		plan.lives = append(plan.lives, plan.planLife(random, i))
	}
	plan.endsFresh = random.IntN(2) == 0
	return plan
}

func (s seedPlan) planLife(random *rand.Rand, number int) lifePlan {
	somewhereIn := func(p phase) moment {
		return moment{p, time.Duration(random.Float64() * float64(spans[p])).Round(time.Millisecond)}
	}
	aims := []phase{inRunning, inRunning, inRunning, inHandlers, inHandlers, inHandlers, inWaiting, inShutdown, inShutdown, inPowerOff}
	if number > 0 { // there is something to restore
		aims = append(aims, inBoot, inBoot, inRestore, inRestore, inJobStart, inJobStart, inJobStart)
	}
	if number > 0 && s.bootsCold {
		aims = append(aims, inEarlyBoot, inEarlyBoot, inEarlyBoot, inEarlyBoot, inBoot)
	}
	if number >= cutsPerSeed/2 {
		aims = append(aims, inFinish, inFinish, inFinish)
	}
	life := lifePlan{isFresh: number == 0 || random.IntN(3) == 0, notice: noNotice, cutAt: somewhereIn(pick(random, aims...))}
	switch life.cutAt.phase {
	case inFinish:
		life.finishes = []string{pick(random, s.jobs()...)}
	case inHandlers:
		life.notice = pick(random, byKey, byButton, keyAndButton)
	case inWaiting:
		life.notice = byKey
	case inShutdown, inPowerOff:
		life.notice = pick(random, byButton, keyAndButton)
	}
	life.noticeAt = somewhereIn(pick(random, inRunning, inRunning, inRunning, inRunning, inRestore, inJobStart))
	return life
}

func (s seedPlan) jobs() (names []string) {
	for _, w := range s.workloads {
		if w.isJob() {
			names = append(names, w.name())
		}
	}
	return names
}

func planWorkload(random *rand.Rand, k kind) workload {
	w := workload{kind: k, layout: pick(random, work.Folders, work.Renamed), uploads: random.IntN(4) > 0}
	if w.uploads && random.IntN(3) == 0 {
		// With no store, a program that deletes its only durable save has lost it by itself.
		w.layout = work.Rotated
	}
	if k == plainJob || k == frozenJob || random.IntN(3) > 0 {
		w.every = time.Duration(2+random.IntN(2)) * time.Second
	}
	switch k {
	case frozenJob:
		w.layout = work.Memory
	case plainJob:
		w.layout = work.Parts
	case stoppedService, flushedService:
		w.layout, w.uploads, w.every = work.Folders, false, 0
	}
	return w
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
