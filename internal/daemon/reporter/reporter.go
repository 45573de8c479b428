// Package reporter tells `report_to` of this VM's events and boots. All its work is in the
// background, and with no `report_to` it does none.
package reporter

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/fleet/outbox"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
	"spot-agent/watcher"
	"spot-agent/watcher/gce"
)

const (
	// diskTimeout is all that a stuck state_dir, or a keeper that does not answer, can cost a report.
	diskTimeout = 500 * time.Millisecond
	// describeTimeout bounds one try at the VM's image and group.
	describeTimeout = 5 * time.Second
)

// Options are the parts of the daemon that a Reporter looks at.
type Options struct {
	Log     logrus.FieldLogger
	Version string
	// Config returns the one in force, and Problem why that is not the one that the VM was given.
	Config  func() *config.Config
	Problem func() string
	// ChangeWaits says that the Problem is only a job that has yet to end.
	ChangeWaits func() bool
	Watcher     *watcher.Watcher
}

// Reporter is safe for concurrent use.
type Reporter struct {
	Options
	// Engine is set before the first entry.
	Engine *shutdown.Engine

	started time.Time
	life    context.Context
	end     context.CancelFunc
	outbox  *outbox.Outbox
	// changes has the IDs of the events that have changed.
	changes *async.Queue[string]
	// lastSent, and the ID of the event that was last assessed, belong to its consumer.
	lastSent time.Time
	assessed string

	prepare     sync.Once
	boot        atomic.Pointer[boot]
	description atomic.Pointer[gce.Description]
	// described is closed after the first try at the description.
	described chan struct{}

	// news holds a token when the boot's note may have changed.
	news   chan struct{}
	noting sync.Mutex
	// noted is the latest note. noting guards it.
	noted format.Note

	opening sync.Mutex
	place   store.Location
	store   store.Store
}

// New returns a Reporter that works until Close.
func New(options Options) *Reporter {
	r := &Reporter{Options: options, started: time.Now(), described: make(chan struct{}), news: make(chan struct{}, 1)}
	r.life, r.end = context.WithCancel(context.Background())
	r.outbox = outbox.New(r.life, r.Log, r.open)
	r.changes = async.New(16<<10, r.sendChanged)
	r.description.Store(&gce.Description{})
	r.Changed()
	return r
}

// Changed says that the config or a job has. It does not wait for the store.
func (r *Reporter) Changed() {
	if cfg := r.Config(); cfg.ReportTo != "" {
		r.prepare.Do(func() {
			r.boot.Store(joinBoot(string(cfg.RuntimeDir), r.started))
			go r.describe()
		})
		async.Nudge(r.news)
	}
}

func (r *Reporter) isOn() bool { return r.Config().ReportTo != "" && r.boot.Load() != nil }

// describe learns ahead of time what no report may wait for.
func (r *Reporter) describe() {
	tried := sync.OnceFunc(func() { close(r.described) })
	for pauses := async.NewBackoff(time.Second, 5*time.Minute); ; {
		ctx, cancel := context.WithTimeout(r.life, describeTimeout)
		description, err := gce.Describe(ctx)
		cancel()
		r.description.Store(&description)
		if tried(); err == nil || pauses.Sleep(r.life) != nil {
			break
		}
	}
	r.Watcher.AwaitInstance(r.life)
	async.Nudge(r.news)
}

// awaitVM gives the metadata server until so long after the agent's start to say which VM this is.
func (r *Reporter) awaitVM(limit time.Duration) {
	ctx, cancel := context.WithDeadline(r.life, r.started.Add(limit))
	defer cancel()
	r.Watcher.AwaitInstance(ctx)
	async.Receive(ctx, r.described)
}

// Origin is for the record of an event that opens now, or nil if that is not to be reported. It does not block.
func (r *Reporter) Origin() *event.Origin {
	if !r.isOn() {
		return nil
	}
	cfg := r.Config()
	origin := &event.Origin{
		Instance: r.Watcher.Instance(), Boot: r.boot.Load().ID, AgentVersion: r.Version,
		ConfigHash: cfg.Hash,
	}
	if r.ChangeWaits() {
		return origin
	}
	if origin.ConfigProblem = humanize.Shorten(withoutValues(r.Problem()), format.MaxCause); cfg.Fallback != nil {
		origin.ConfigFallback = string(cfg.Fallback.Plan)
	}
	return origin
}

// complete adds what has been learned of the VM since.
func (r *Reporter) complete(origin event.Origin, isDryRun bool) format.Origin {
	vm, description := origin.Instance, r.description.Load()
	if !vm.Known() {
		host, _ := os.Hostname()
		vm = r.Watcher.Instance()
		vm.Name = cmp.Or(vm.Name, host)
	}
	return format.Origin{
		VM:   format.VM{Instance: vm, Image: description.Image, MachineType: description.MachineType, Group: description.Group},
		Boot: origin.Boot, AgentVersion: origin.AgentVersion,
		Config: format.Config{Hash: origin.ConfigHash, Problem: origin.ConfigProblem, Fallback: origin.ConfigFallback, DryRun: isDryRun},
	}
}

func (r *Reporter) open() (store.Store, error) {
	to := r.Config().ReportTo
	if to == "" {
		return nil, outbox.ErrOff
	}
	place, err := to.Locate("", r.Watcher.Instance())
	if err != nil {
		return nil, err
	}
	r.opening.Lock()
	defer r.opening.Unlock()
	if r.store == nil || r.place != place {
		if r.store, err = backend.Open(place, store.Options{}); err != nil {
			return nil, err
		}
	}
	r.place = place
	return r.store, nil
}

// Health says when something last arrived, and why something has not.
func (r *Reporter) Health() (arrived time.Time, failure string) {
	arrived, err := r.outbox.Health()
	if err != nil {
		failure = err.Error()
	}
	return arrived, failure
}

// Flush returns once the store has all that there is so far, or ctx ends.
func (r *Reporter) Flush(ctx context.Context) {
	if deadline, _ := ctx.Deadline(); r.isOn() && r.changes.Flush(time.Until(deadline)) {
		r.outbox.Flush(ctx)
	}
}

// AwaitLastReport is Flush that also lets the event's handlers end. A flush of the disks may outlast
// ctx and the network, so the results that there are go first.
func (r *Reporter) AwaitLastReport(ctx context.Context) {
	if r.isOn() {
		r.Flush(ctx)
		r.Engine.Await(ctx, shutdown.State.AtRest)
		r.Flush(ctx)
	}
}

// Close gives the store up to limit, and leaves the rest for the next agent.
func (r *Reporter) Close(limit time.Duration) {
	defer r.end()
	if !r.isOn() {
		return
	}
	ctx, cancel := context.WithTimeout(r.life, limit)
	defer cancel()
	r.Flush(ctx)
	r.outbox.Save(diskTimeout)
}
