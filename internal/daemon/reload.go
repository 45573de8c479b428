package daemon

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/probe"
	"spot-agent/shutdown"
)

// retryPeriod is how often a daemon that started on a broken config tries it again.
const retryPeriod = 3 * time.Second

const wrongFolders = "the daemon started without the config's state_dir and runtime_dir: restart it"

// liveConfig is the config that is in force, and its reloads.
type liveConfig struct {
	options    Options
	log        logrus.FieldLogger
	engine     *shutdown.Engine
	supervisor *supervisor
	listener   *probe.Listener

	config atomic.Pointer[config.Config]
	// reloadError is why the last reload changed nothing, or "".
	reloadError atomic.Pointer[string]
	// reloaded holds a token after each change of config.
	reloaded chan struct{}
	// saves keeps the last good copy. The disk may be stuck, so neither the start nor a reload waits for it.
	saves *async.Queue[struct{}]
}

func newLiveConfig(options Options) *liveConfig {
	c := &liveConfig{options: options, log: options.Log, reloaded: make(chan struct{}, 1)}
	c.saves = async.New(1, c.saveLastGood)
	c.config.Store(options.Config)
	c.reloadError.Store(new(string))
	return c
}

func (c *liveConfig) current() *config.Config { return c.config.Load() }

// keepCurrent reloads when it is told to, and when a broken config has been mended.
func (c *liveConfig) keepCurrent(ctx context.Context) {
	defer c.saves.Flush(exitTimeout)

	mended := make(chan struct{})
	if c.current().Fallback == nil {
		c.saves.Push(struct{}{})
	} else {
		go c.awaitMending(ctx, mended)
	}
	for {
		select {
		case <-c.options.Reload:
		case <-mended:
		case <-ctx.Done():
			return
		}
		c.supervisor.whileReloading(func() { c.reload(ctx) })
	}
}

func (c *liveConfig) saveLastGood([]struct{}) {
	if c.options.Isolated {
		return
	}
	if err := c.current().SaveAsLastGood(c.supervisor.present); err != nil {
		c.log.WithError(err).Warn("cannot keep a copy of the config: a restart on a broken one would not run this plan")
	}
}

// awaitMending needs no SIGHUP, since nobody sends one when a config's disk is
// mounted late, and "systemctl start" does nothing to a service that is up.
func (c *liveConfig) awaitMending(ctx context.Context, mended chan<- struct{}) {
	for async.Sleep(ctx, retryPeriod) == nil {
		cfg := c.current()
		if cfg.Fallback == nil {
			return
		}
		if _, err := config.Load(cfg.Path); err == nil {
			select {
			case mended <- struct{}{}:
			case <-ctx.Done():
			}
		}
	}
}

// reload swaps the plan and leaves the watcher alone, so there is no blind moment.
func (c *liveConfig) reload(ctx context.Context) {
	if state, _ := c.engine.State(); state.Phase == shutdown.Running {
		c.log.Info("the reload waits for the handlers to end")
	}
	if !c.engine.Await(ctx, shutdown.State.AtRest) {
		return
	}
	old := c.current()
	if config.IsStream(old.Path) {
		c.log.WithField("config", old.Path).Warn("a config from a stream cannot be read again; the old plan stays")
		return
	}
	cfg, err := config.Load(old.Path)
	if err != nil {
		c.reloadError.Store(new(err.Error()))
		for problem := range strings.SplitSeq(err.Error(), "\n") {
			c.log.WithField("problem", problem).Error("reload refused; the old plan stays")
		}
		return
	}
	unapplied := ""
	if cfg.StateDir != old.StateDir || cfg.RuntimeDir != old.RuntimeDir {
		c.log.Warn("a change of state_dir or runtime_dir takes effect at the next restart")
		cfg.StateDir = old.StateDir
		cfg.SetRuntimeDir(old.RuntimeDir)
		// Nobody chose the folders of a daemon that could not read its settings.
		if old.Fallback != nil && old.Fallback.Plan != config.LastGood || *c.reloadError.Load() == wrongFolders {
			unapplied = wrongFolders
		}
	}
	c.engine.SetPlan(cfg.Plan)
	c.config.Store(cfg)
	c.saves.Push(struct{}{})
	c.reloadError.Store(&unapplied)
	c.listener.Move()
	async.Nudge(c.reloaded)
	c.logPlan("reloaded")
}

func (c *liveConfig) logPlan(message string) {
	cfg := c.current()
	if cfg.Fallback != nil {
		for _, problem := range cfg.Fallback.Problems {
			c.log.WithField("problem", problem.String()).WithField("running", cfg.Fallback.Plan.Describe()).Error("the config is broken")
		}
	}
	for _, warning := range cfg.Warnings {
		c.log.WithField("problem", warning.String()).Warn("the config has a warning")
	}
	c.log.WithField("config", cfg.Path).WithField("handlers", len(cfg.Plan.Specs())).WithField("version", c.options.Version).Info(message)
}
