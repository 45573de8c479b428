package daemon

import (
	"context"
	"fmt"
	"time"

	"spot-agent/internal/systemd/notify"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
)

// statusPeriod is how soon systemd's status line shows that the watcher is blind.
const statusPeriod = 10 * time.Second

func (a *Agent) supervised() bool { return !a.options.Isolated && notify.Supervised() }

// reportToSystemd says that the daemon is up, and then keeps the status line and
// the watchdog going.
func (a *Agent) reportToSystemd(ctx context.Context) {
	if !a.supervised() {
		return
	}
	// The probe passes through every mutex that a notice needs, and asks no server.
	a.tasks.Go(func() { notify.Watchdog(ctx, func() { a.hold.Begun(); a.statusLine() }) })
	a.awaitFirstLock(ctx)
	notify.Ready()
	shown := ""
	for look := time.Tick(statusPeriod); ; {
		_, changed := a.engine.State()
		// systemd tells the bus of each line, and so slows a shutdown that nothing holds.
		unheld := a.hold.Begun() && !a.config.Load().Plan.HoldsOS()
		if line := a.statusLine(); line != shown && !unheld {
			notify.Status(line)
			shown = line
		}
		select {
		case <-changed:
		case <-a.system.news:
		case <-look:
		case <-ctx.Done():
			return
		}
	}
}

func (a *Agent) statusLine() string {
	state, _ := a.engine.State()
	doing := "Watching"
	health := a.watcher.Health()
	switch {
	case state.Phase == shutdown.Pending:
		doing = fmt.Sprintf("Notice of %s, handlers not due yet", state.Report.Reason)
	case state.Phase == shutdown.Running:
		doing = fmt.Sprintf("Running handlers for %s until %s", state.Report.Reason, state.Deadline.Format(time.TimeOnly))
	case state.Phase == shutdown.Ended:
		doing = fmt.Sprintf("Handlers for %s have ended: %s", state.Report.Reason, humanize.Shorten(state.Report.Summary(), 200))
	case state.Phase == shutdown.Resuming:
		doing = "Resuming"
	case !health.Watching:
		doing = "Blind: " + health.Cause
	}
	line := fmt.Sprintf("%s; %s; lock %s", doing, humanize.Count(len(a.config.Load().Plan.Specs()), "handler"), a.system.status())
	for _, failure := range health.FailingKeys {
		line += "; cannot read " + failure.Key
	}
	if fallback := a.config.Load().Fallback; fallback != nil {
		line = fmt.Sprintf("CONFIG BROKEN, running %s; %s", fallback.Plan.Describe(), line)
	} else if *a.reloadError.Load() != "" {
		line += "; the last reload was refused"
	}
	return humanize.Line(line)
}

func (a *Agent) whileReloading(reload func()) {
	if a.supervised() {
		notify.Reloading()
		defer notify.Ready()
	}
	reload()
	nudge(a.system.review)
	nudge(a.system.news)
}

// askForTime keeps systemd, which is stopping the agent, from killing it before
// the deadline of an event.
func (a *Agent) askForTime() {
	if state, _ := a.engine.State(); a.supervised() && (state.Phase == shutdown.Running || a.hold.Begun()) {
		notify.Linger(max(time.Until(state.Deadline), a.config.Load().Budget) + systemdPatience)
	}
}
