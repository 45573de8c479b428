package daemon

import (
	"context"
	"slices"

	"spot-agent/internal/config"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/systemd/manager"
)

// startJobs starts the unit of each job that has had no keeper in this boot. So no unit has to be
// enabled, and a job starts wherever its config is. A daemon that was started by hand starts none,
// since the units read the service's config.
func (d *Daemon) startJobs(ctx context.Context, cfg *config.Config) {
	if len(cfg.Jobs) == 0 || !d.supervisor.present || !slices.Contains(manager.Own(), manager.Agent) {
		return
	}
	for _, j := range cfg.Jobs {
		if confine.LookUp(j.SocketDir()) == nil || j.Orders(string(cfg.StateDir)).IsStopped {
			continue
		}
		// The keeper finds out whether it has finished.
		if err := manager.Do(ctx, func(m *manager.Manager) error { return m.BeginStart(ctx, j.Unit()) }); err != nil && ctx.Err() == nil {
			d.log.WithField("handler", j.Name()).WithError(err).Error("cannot start the job")
		}
	}
}
