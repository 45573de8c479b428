package daemon

import (
	"context"
	"strings"
	"time"

	"spot-agent/internal/config"
	"spot-agent/shutdown"
)

// retryPeriod is how often a daemon that started on a broken config tries it again.
const retryPeriod = 3 * time.Second

const wrongFolders = "the daemon started without the config's state_dir and runtime_dir: restart it"

func (a *Agent) reloadOnSignal(ctx context.Context) {
	// The disk may be stuck, so neither the start nor a reload waits for a save.
	unsaved := make(chan *config.Config, 1)
	save := func(cfg *config.Config) {
		select {
		case <-unsaved:
		default:
		}
		unsaved <- cfg
	}
	a.tasks.Go(func() { a.saveLastGood(unsaved) })
	defer close(unsaved)

	mended := make(chan struct{})
	if cfg := a.config.Load(); cfg.Fallback == nil {
		save(cfg)
	} else {
		go a.awaitMending(ctx, mended)
	}
	for {
		select {
		case <-a.options.Reload:
		case <-mended:
		case <-ctx.Done():
			return
		}
		a.whileReloading(func() { a.reload(ctx, save) })
	}
}

func (a *Agent) saveLastGood(configs <-chan *config.Config) {
	for cfg := range configs {
		if a.options.Isolated {
			continue
		}
		if err := cfg.SaveAsLastGood(a.supervised()); err != nil {
			a.log.WithError(err).Warn("cannot keep a copy of the config: a restart on a broken one would not run this plan")
		}
	}
}

// awaitMending needs no SIGHUP, since nobody sends one when a config's disk is
// mounted late, and "systemctl start" does nothing to a service that is up.
func (a *Agent) awaitMending(ctx context.Context, mended chan<- struct{}) {
	for retry := time.Tick(retryPeriod); ; {
		select {
		case <-retry:
		case <-ctx.Done():
			return
		}
		cfg := a.config.Load()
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
func (a *Agent) reload(ctx context.Context, save func(*config.Config)) {
	if state, _ := a.engine.State(); state.Phase == shutdown.Running {
		a.log.Info("the reload waits for the handlers to end")
	}
	if !a.await(ctx, func(state shutdown.State) bool { return state.Phase != shutdown.Running }) {
		return
	}
	old := a.config.Load()
	if config.IsStream(old.Path) {
		a.log.WithField("config", old.Path).Warn("a config from a stream cannot be read again; the old plan stays")
		return
	}
	cfg, err := config.Load(old.Path)
	if err != nil {
		a.reloadError.Store(new(err.Error()))
		for problem := range strings.SplitSeq(err.Error(), "\n") {
			a.log.WithField("problem", problem).Error("reload refused; the old plan stays")
		}
		return
	}
	unapplied := ""
	if cfg.StateDir != old.StateDir || cfg.RuntimeDir != old.RuntimeDir {
		a.log.Warn("a change of state_dir or runtime_dir takes effect at the next restart")
		cfg.StateDir, cfg.RuntimeDir = old.StateDir, old.RuntimeDir
		// Nobody chose the folders of a daemon that could not read its settings.
		if old.Fallback != nil && old.Fallback.Plan != config.LastGood || *a.reloadError.Load() == wrongFolders {
			unapplied = wrongFolders
		}
	}
	a.engine.SetPlan(cfg.Plan)
	a.config.Store(cfg)
	save(cfg)
	a.reloadError.Store(&unapplied)
	a.listener.moveTo(cfg.Listen)
	select {
	case a.reloaded <- struct{}{}:
	default:
	}
	a.logPlan(cfg, "reloaded")
}

func (a *Agent) logPlan(cfg *config.Config, message string) {
	if cfg.Fallback != nil {
		for _, problem := range cfg.Fallback.Problems {
			a.log.WithField("problem", problem.String()).WithField("running", cfg.Fallback.Plan.Describe()).Error("the config is broken")
		}
	}
	for _, warning := range cfg.Warnings {
		a.log.WithField("problem", warning.String()).Warn("the config has a warning")
	}
	a.log.WithField("config", cfg.Path).WithField("handlers", len(cfg.Plan.Specs())).WithField("version", a.options.Version).Info(message)
}
