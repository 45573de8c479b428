package action

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

// A process that outlives its target may be doing the save, or may only have been left
// behind. What it is, and what it does, decide how long it is waited for.

const (
	// shortIdle is how long an orphan may show no sign of work before it is taken for a
	// bystander, and longIdle that for one that may have been told to save.
	shortIdle, longIdle = time.Second, 5 * time.Second
	// An orphan is busy if it uses a tenth of a CPU over cpuSample.
	cpuSample = 500 * time.Millisecond
	// These bound the look at a job's processes, which holds up the ask.
	mostRelatives, mostDescriptors = 32, 64
)

var (
	// passivePrograms wait, or pass on what others give them.
	passivePrograms = []string{"sleep", "tee", "cat", "tail", "logger", "ts"}
	// dismissals are the signals with which a program ends the helpers that it no longer needs.
	dismissals = []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGHUP, syscall.SIGINT, syscall.SIGPIPE}
)

// relative is a descendant of a target, as it was before the ask.
type relative struct {
	proc.Process
	// Wrapped says that its target is a shell or a launcher, so that it may be the real job.
	Wrapped bool `json:"wrapped,omitempty"`
	// Hears says that it catches the ask's signal, and Listens that or one which a wrapper
	// may send in its place. Both are false of a worker, which only inherits its handlers.
	Hears   bool   `json:"hears,omitempty"`
	Listens bool   `json:"listens,omitempty"`
	Sleeps  uint64 `json:"sleeps,omitempty"`
}

// meetRelatives notes each target's descendants in it, and returns the files that they all hold.
func meetRelatives(family *proc.Family, targets []target, sent signal) (held map[string]bool) {
	held = map[string]bool{}
	hold := func(p proc.Process) {
		for _, path := range p.OpenPaths(mostDescriptors) {
			held[path] = true
		}
	}
	for i, t := range targets {
		hold(t.Process)
		args, wraps := t.Args(), t.IsLauncher()
		for n, p := range family.DescendantsOf(t.Process) {
			r := relative{Process: p}
			if n*len(targets) < mostRelatives && (wraps || !isWorker(p.Args(), args)) {
				hold(p)
				hears := func(sig syscall.Signal) bool { return sig != 0 && p.Hearing(sig) == proc.Hears }
				r.Wrapped, r.Sleeps = wraps, p.Activity().Sleeps
				// Go's runtime catches every signal, so that says nothing of the program.
				r.Hears = hears(syscall.Signal(sent)) && !hears(syscall.SIGVTALRM)
				r.Listens = r.Hears || hears(syscall.SIGTERM) || hears(syscall.SIGUSR1)
			}
			targets[i].Relatives = append(targets[i].Relatives, r)
		}
	}
	return held
}

// isWorker is true of a fork of the job, and of what Python's multiprocessing starts.
func isWorker(args, jobArgs []string) bool {
	return slices.Equal(args, jobArgs) || slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "from multiprocessing.") })
}

// orphan is a process that has outlived a target, or the ask's command.
type orphan struct {
	relative
	// young says that it was started after the ask, and ofCommand that the command did that.
	young, ofCommand bool

	// session is that of the job, which a daemon has left.
	session         int
	passive, daemon bool
	// woke says that it has run since the ask.
	woke bool
	// writing is the file that it had open at the last look, and wrote says that it ever had one.
	writing string
	wrote   bool
	// worked is when it last showed a sign of work.
	worked time.Time
	// cpu is its use of the CPU at sampled.
	cpu     time.Duration
	sampled time.Time
	// released says that the save was confirmed without it.
	released bool
	ended    bool
}

func (w *exitWatcher) orphanOf(found proc.Orphan) *orphan {
	p := found.Process
	o := w.orphans[p]
	if o == nil {
		o = &orphan{relative: relative{Process: p}, young: w.family.IsNew(p), ofCommand: w.commands[found.Head], session: found.Session, worked: time.Now()}
		for _, t := range w.targets {
			if i := slices.IndexFunc(t.Relatives, func(r relative) bool { return r.PID == p.PID && r.Start == p.Start }); i >= 0 {
				o.relative, o.young = t.Relatives[i], false
			}
		}
		o.passive = slices.Contains(passivePrograms, p.Name)
		w.orphans[p] = o
	}
	return o
}

func (w *exitWatcher) readOrphans(sum *exitSummary) {
	if len(w.targets)+len(w.commands) == 0 {
		return
	}
	for _, p := range w.family.Orphans() {
		o := w.orphanOf(p)
		if !o.Exited() {
			w.observe(o)
		}
		switch dying := o.Dying(); {
		case o.Exited():
			// Only the next look is sure to find what it has left behind in its turn.
			sum.pending, o.ended = sum.pending || !o.ended, true
			sum.ended++
			w.judgeOrphan(o, sum)
		case dying:
			sum.pending = true
		case !o.released && w.awaits(o):
			if sum.orphans++; o.writing != "" {
				sum.writing = fmt.Sprintf("%s was left running, and is still writing %s", o, o.writing)
			}
			sum.outlived = cmp.Or(sum.writing, fmt.Sprintf("%s was left running, and may still be saving", o))
		default:
			if o.released = o.released || !w.confirmed.IsZero(); !o.passive {
				sum.orphans++
			}
		}
	}
}

func (w *exitWatcher) observe(o *orphan) {
	activity, now := o.Activity(), time.Now()
	tree, writing := append([]proc.Process{o.Process}, o.Descendants()...), ""
	for _, p := range tree {
		for _, file := range p.WrittenFiles() {
			if w.mayBeSave(o, file) {
				writing = file.Path
			}
		}
	}
	isTracker := slices.ContainsFunc(o.Args(), func(arg string) bool { return strings.Contains(arg, ".resource_tracker") })
	if o.Dying() || o.Exited() { // its files were closed for it
		return
	}
	o.Name, o.daemon = activity.Name, activity.Session != o.session
	o.passive = isTracker || slices.Contains(passivePrograms, o.Name)
	o.woke = o.woke || activity.Running || activity.Sleeps != o.Sleeps
	if o.writing = writing; writing != "" {
		o.wrote, o.worked = true, now
	}
	if now.Sub(o.sampled) >= cpuSample {
		if !o.sampled.IsZero() && activity.CPU-o.cpu >= now.Sub(o.sampled)/10 && !o.ofCommand && (o.young || o.Wrapped || o.Listens) {
			o.worked = now
		}
		o.cpu, o.sampled = activity.CPU, now
	}
}

// mayBeSave is false of a log, and of a file that a bystander only keeps open.
func (w *exitWatcher) mayBeSave(o *orphan, file proc.WrittenFile) bool {
	if w.held[file.Path] || w.options.IsStanding != nil && w.options.IsStanding(file.Path) {
		return false
	}
	switch folder, idle := w.options.Folder, time.Since(file.Modified); {
	case o.ofCommand:
		return idle < longIdle && folder != "" && confine.IsWithin(file.Path, confine.RealPath(folder))
	case o.passive: // whatever feeds it is waited for in its own right
		return idle < shortIdle
	default:
		return idle < longIdle || o.young || o.Hears
	}
}

// awaits reports whether the orphan may still be saving.
func (w *exitWatcher) awaits(o *orphan) bool {
	startedToSave := o.young && !o.ofCommand && !o.daemon
	idle := shortIdle
	switch {
	case o.writing != "":
		return true
	case o.passive:
		return false
	case startedToSave:
		return true
	case w.filesHold && !w.until.Exit:
		return false
	case o.Hears && o.woke && !w.signal.ends(): // nothing but the job takes such a signal
		return true
	case o.young && (!o.ofCommand || !o.daemon), o.Listens && o.woke, w.until.File != "" && !w.filesHold:
		idle = w.longIdle
	}
	return time.Since(o.worked) < min(idle, w.longIdle)
}

// judgeOrphan holds an end against the save only if the orphan had a part in that.
func (w *exitWatcher) judgeOrphan(o *orphan, sum *exitSummary) {
	if !o.wrote && (o.passive || !o.young && !o.Wrapped && !o.Hears) {
		return
	}
	status, known, since := w.statusOf(o.Process)
	switch killer := causeOf(status); {
	case !known && !o.wrote && since >= statusTimeout:
	case known && slices.Contains(dismissals, killer) && o.writing == "" && (killer != syscall.SIGKILL || !o.wrote):
	case known && killer == syscall.Signal(w.signal) && w.until.File != "" && o.writing == "":
		// The whole process group may have got it, and a new file speaks for itself.
	case known && o.writing != "" && slices.Contains(dismissals, killer):
		sum.failure = spoil("%s died of %s while it wrote %s", o, signal(killer), o.writing)
	default:
		hearing := proc.Deaf
		if o.Hears || o.young {
			hearing = proc.Hears
		}
		w.judge(target{Process: o.Process, Hearing: hearing}, sum)
	}
}
