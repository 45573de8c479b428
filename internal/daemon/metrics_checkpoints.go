package daemon

import (
	"time"

	"spot-agent/internal/config"
	"spot-agent/internal/daemon/metrics"
)

// addCheckpoints describes the checkpoints that have `upload` or `every`.
func addCheckpoints(m *metrics.Page, cfg *config.Config) {
	for _, spec := range cfg.Plan.Specs() {
		page := spec.Ledger(string(cfg.StateDir))
		if !page.LastGood.IsZero() {
			m.Gauge("spot_agent_checkpoint_age_seconds", "The age of the last good checkpoint that was made or restored here.",
				max(0, time.Since(page.LastGood).Round(time.Millisecond).Seconds()), "handler", spec.Name)
		}
		if page.Every > 0 {
			m.Gauge("spot_agent_checkpoint_interval_seconds", "How often a periodic checkpoint runs.", page.Every.Seconds(), "handler", spec.Name)
		}
		if len(page.Periodic) > 0 {
			last := page.Periodic[0]
			m.Gauge("spot_agent_last_periodic_result", "The result of the last periodic checkpoint.", 1, "handler", spec.Name, "result", string(last.Result))
			m.Gauge("spot_agent_last_periodic_duration_seconds", "How long the last periodic checkpoint ran.", last.TookMS.Duration().Seconds(), "handler", spec.Name)
		}
	}
}
