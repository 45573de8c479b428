// Package doctor answers whether this machine's plan would work right now. It
// leaves nothing changed.
package doctor

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/job"
	"spot-agent/internal/plugin"
	"spot-agent/internal/ui/logging"
	"spot-agent/shutdown"
)

// checkTimeout bounds each group of checks, one of which may hang on a dead mount. On a busy
// machine, a real freeze and thaw needs freezeTimeout.
const checkTimeout, freezeTimeout = 15 * time.Second, 3 * time.Minute

// remedyForConfig takes a config's problems, one a line.
func remedyForConfig(problems string) string {
	for line := range strings.Lines(problems) {
		if !config.IsInAttribute(line) && !strings.Contains(line, ": warning: ") {
			return "once `spot-agent check` passes, systemctl reload spot-agent"
		}
	}
	return "mend the attribute, and the daemon reloads by itself"
}

// examination is what the checks share.
type examination struct {
	// config has the notice that this VM really has.
	config   *config.Config
	instance event.Instance
	// daemon is valid if daemonErr is nil.
	daemon    control.Status
	daemonErr error
}

type check func(ctx context.Context) []finding.Finding

// Examine runs every check.
func Examine(ctx context.Context, cfg *config.Config) []finding.Finding {
	e := &examination{config: cfg}
	findings := e.checkMetadata(ctx)
	e.daemon, e.daemonErr = control.AskStatus(ctx, string(cfg.RuntimeDir))
	checks := []check{e.checkConfig, e.checkDaemon, e.checkHold, e.checkStateDir, e.checkAttributes, e.checkReports}
	for _, slot := range e.config.Plan.Schedule(event.Preemption) {
		checks = append(checks, e.checkHandler(slot))
	}
	checks = append(checks, e.checkHistory)

	limit := checkTimeout
	if slices.ContainsFunc(cfg.Jobs, func(j *job.Job) bool { return j.Freeze }) {
		limit = freezeTimeout
	}
	results := make([][]finding.Finding, len(checks))
	var running sync.WaitGroup
	for i, c := range checks {
		running.Go(func() { results[i] = c.bounded(ctx, limit) })
	}
	running.Wait()
	return append(findings, slices.Concat(results...)...)
}

func (c check) bounded(ctx context.Context, limit time.Duration) []finding.Finding {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var findings []finding.Finding
	if async.Within(limit+time.Second, func() { findings = c(ctx) }) {
		return findings
	}
	return []finding.Finding{finding.Failed("stuck", "a check did not return", "look for a mount or a disk that does not answer")}
}

func (e *examination) checkConfig(context.Context) (findings []finding.Finding) {
	if fallback := e.config.Fallback; fallback != nil && !fallback.WaitsForJob {
		findings = append(findings, finding.Failed("config", e.config.Path+" is broken, so the other checks are of "+fallback.Plan.Describe(), remedyForConfig(fallback.Problems.Error())))
		for _, problem := range fallback.Problems {
			if !problem.Warning {
				findings = append(findings, finding.Failed("config", problem.String(), "mend it"))
			}
		}
		return findings
	}
	findings = append(findings, finding.Passed("config", "%s is valid", e.config.Path))
	for _, warning := range e.config.Warnings {
		findings = append(findings, finding.Warned("config", warning.Position.String()+": "+warning.Message, "see `spot-agent check`"))
	}
	return findings
}

func (e *examination) checkHandler(slot shutdown.Slot) check {
	host := plugin.Host{
		Log: logging.Discard(), Instance: func() event.Instance { return e.instance }, Allowance: slot.Most,
		StateDir: string(e.config.StateDir),
	}
	return func(ctx context.Context) (findings []finding.Finding) {
		for _, f := range slot.Diagnose(ctx, host) {
			if f.Handler = slot.Name; !slices.Contains(findings, f) {
				findings = append(findings, f)
			}
		}
		return findings
	}
}
