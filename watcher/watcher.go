// Package watcher long-polls the metadata keys through which Compute Engine
// says that a VM is going, and emits notices. It knows no handler.
package watcher

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/kube"
	"spot-agent/watcher/gce"
)

// Watcher watches the server that GCE_METADATA_HOST names, or the real one.
type Watcher struct {
	log  logrus.FieldLogger
	dial gce.Dial

	health   healthTracker
	failures keyFailures
	instance atomic.Pointer[event.Instance]
	warning  atomic.Pointer[time.Duration]
	// machine says how much warning of maintenance the VM gets.
	machine atomic.Pointer[gce.Machine]
	// preemption is the preempted key's latest notice. The lock orders its repeats.
	preemptionMu sync.Mutex
	preemption   Announcement
	// Each is closed in turn: the preempted key was first read, the VM's name
	// was first asked for, and the key's first state was emitted as well.
	answered, identified, looked chan struct{}
	endFirstLook                 func()
	// named is closed once the VM's name is known.
	named      chan struct{}
	created    time.Time
	answeredAt atomic.Pointer[time.Time]
}

// New returns a watcher that has not yet looked.
func New(log logrus.FieldLogger) *Watcher {
	w := &Watcher{
		log: log, created: time.Now(),
		answered: make(chan struct{}), identified: make(chan struct{}), looked: make(chan struct{}), named: make(chan struct{}),
	}
	w.health.log, w.health.logPace = log, rate.NewLimiter(rate.Every(time.Minute), 10)
	w.health.level, w.health.onOutage = logrus.WarnLevel, func() {}
	w.endFirstLook = sync.OnceFunc(func() { close(w.looked) })
	w.failures = keyFailures{log: log, health: &w.health, keys: map[string]*keyState{}}
	w.health.now = Health{Since: time.Now(), Cause: "no answer yet"}
	w.instance.Store(&event.Instance{})
	w.machine.Store(&gce.Machine{Devices: os.DirFS(gce.PCIDevices), InPod: kube.OwnPod() != ""})
	return w
}

// MakeOptional is for a command that works without the server too. An outage is then no
// warning, and AwaitFirstLook does not wait for its end. Call it before Run.
func (w *Watcher) MakeOptional() {
	w.health.level, w.health.onOutage = logrus.DebugLevel, w.endFirstLook
}

// Run watches until ctx ends, whatever the server does. It calls emit, from
// several goroutines, with each key's first state and with every change, be it
// only of the announced time. timing gives the settings of that moment. Call it once.
func (w *Watcher) Run(ctx context.Context, timing func() Timing, emit func(event.Notice)) {
	w.watch(ctx, func(a Announcement) { emit(timing().Schedule(a)) })
}

func (w *Watcher) watch(ctx context.Context, emit func(Announcement)) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { w.identify(ctx) })
	for _, key := range w.slowKeys(ctx, emit, &maintenanceWatch{w: w, emit: emit, tasks: &tasks}) {
		tasks.Go(func() { w.watchSlowly(ctx, key) })
	}
	w.watchPreempted(ctx, emit)
}

// Health says whether a notice would be seen now.
func (w *Watcher) Health() Health {
	health := w.health.current()
	health.FailingKeys = w.failures.list()
	return health
}

// Instance returns the VM's name and zone without asking the server.
func (w *Watcher) Instance() event.Instance { return *w.instance.Load() }

// Warning returns the VM's spot-agent-notice attribute, or nil if it has none.
func (w *Watcher) Warning() *time.Duration { return w.warning.Load() }

// Rehearsal returns what this VM would be told now for reason.
func (w *Watcher) Rehearsal(reason event.Reason) Announcement {
	if reason == event.Maintenance {
		return Announcement{Reason: reason, Announced: time.Now().Add(w.machine.Load().MaintenanceWarning())}
	}
	return Announcement{Reason: reason, Warning: w.Warning()}
}

// FirstLookTimeout is how long what is not urgent waits for the server's first answer,
// in case the VM is already going.
const FirstLookTimeout = time.Second

// AwaitFirstLook returns once the preempted key's first state has been emitted and the
// server was asked the VM's name, or FirstLookTimeout after New.
func (w *Watcher) AwaitFirstLook(ctx context.Context) {
	async.Await(ctx, w.looked, w.created.Add(FirstLookTimeout))
}

// AwaitInstance returns the VM, which is not known if ctx has ended first.
func (w *Watcher) AwaitInstance(ctx context.Context) event.Instance {
	async.Receive(ctx, w.named)
	return w.Instance()
}

// identify learns the name and zone ahead of time, so no handler waits for them.
func (w *Watcher) identify(ctx context.Context) {
	if _, answered := async.Receive(ctx, w.answered); !answered {
		close(w.identified)
		return
	}
	client := gce.NewClient(w.dial)
	defer client.Reconnect()
	known := w.lookUp(ctx, client)
	close(w.identified)
	for pauses := async.NewBackoff(time.Second, 5*time.Minute); !known && pauses.Sleep(ctx) == nil; {
		known = w.lookUp(ctx, client)
	}
}

func (w *Watcher) lookUp(ctx context.Context, client *gce.Client) (complete bool) {
	instance, machine := w.Instance(), *w.machine.Load()
	complete = true
	read := func(key string, into *string) {
		if *into != "" {
			return
		}
		reply, err := get(ctx, client, key, silenceLimit)
		if err == nil && reply.Value == "" {
			err = errEmpty
		}
		w.failures.note(ctx, key, err)
		*into, complete = reply.Value, complete && err == nil
	}
	read(gce.Name, &instance.Name)
	read(gce.Zone, &instance.Zone)
	read(gce.ID, &instance.ID)
	gce.SplitZone(&instance)
	if before := w.instance.Swap(&instance); instance.Known() && !before.Known() {
		close(w.named)
	}
	read(gce.MachineType, &machine.Type)
	w.machine.Store(&machine)
	return complete
}

// awaitIdentity lets a notice that is there from the start wait a moment for the
// VM's name. Any later notice passes at once, with the name or without.
func (w *Watcher) awaitIdentity() {
	const grace = 100 * time.Millisecond
	answered := cmp.Or(w.answeredAt.Load(), new(time.Now()))
	async.Await(context.Background(), w.identified, answered.Add(grace))
}
