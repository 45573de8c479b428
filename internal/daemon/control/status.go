package control

import (
	"context"
	"time"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/config"
	"spot-agent/internal/job"
	"spot-agent/internal/socket"
	"spot-agent/internal/systemd/system"
	"spot-agent/shutdown"
	"spot-agent/watcher"
	"spot-agent/watcher/gce"
)

// The control socket's routes.
const (
	StatusRoute   = "/status"
	RehearseRoute = "/rehearse"
	AbortRoute    = "/abort"
	TriggerRoute  = "/trigger"
	SaveRoute     = "/save"
	StopSaveRoute = "/stop-save"
)

// Status is the daemon now. It is what `status --json` prints.
type Status struct {
	// Running, PID, Version and StartedAt describe the daemon's process.
	Running   bool      `json:"running"`
	PID       int       `json:"pid"`
	Version   string    `json:"version"`
	StartedAt time.Time `json:"started_at"`
	watcher.Health
	// Lock says whether the shutdown lock is `held`, its `limit_seconds`, and otherwise the `cause`.
	Lock system.Lock `json:"lock"`
	// Instance names the VM.
	Instance event.Instance `json:"instance"`
	// Phase is what the daemon is doing, and Ready says that /ready answers 200.
	Phase shutdown.Phase `json:"phase"`
	Ready bool           `json:"ready"`
	// Listen is where /ready and /metrics are served, if they are.
	Listen string `json:"listen"`

	// Config is the main file's path. ConfigDigest changes with any byte of the config, or any attribute that it uses.
	Config       string `json:"config"`
	ConfigDigest string `json:"config_digest"`
	// ConfigHash is the one in reports, which leaves out the values of `${attr:NAME}`.
	ConfigHash string `json:"config_hash"`
	// ReloadError is why the config was refused, at the start or at the last reload.
	ReloadError string `json:"reload_error,omitempty"`
	// ChangeWaits says that it was refused only because a job has yet to end.
	ChangeWaits bool `json:"change_waits,omitempty"`
	// Fallback is what runs in place of a config that was refused at the start.
	Fallback config.FallbackPlan `json:"fallback,omitempty"`
	// DryRunCause names the setting or the attribute that has turned DryRun on.
	DryRun      bool   `json:"dry_run"`
	DryRunCause string `json:"dry_run_cause,omitempty"`
	// ReportedAt is when something last reached ReportTo, and ReportError why something has not.
	ReportTo    string    `json:"report_to,omitempty"`
	ReportedAt  time.Time `json:"reported_at,omitzero"`
	ReportError string    `json:"report_error,omitempty"`
	// NoticeSeconds is `notice`, or the attribute that overrides it.
	NoticeSeconds float64 `json:"notice_seconds"`
	// Plan lists the handlers, each with its `name`, its `type`, what it `does`, and its `seconds` in a preemption.
	Plan []PlanEntry `json:"plan"`
	// LastEvent is as `report --json` prints it.
	LastEvent *event.Report `json:"last_event"`
	// Checkpoints has the handlers with `upload`, `every` or `watch`.
	Checkpoints []Checkpoint `json:"checkpoints"`
	// Jobs has each job, as `job list --json` prints it.
	Jobs []job.Status `json:"jobs"`
}

// Checkpoint is how one handler's saves have gone on this VM.
type Checkpoint struct {
	// Handler is its name, and EverySeconds its `every`.
	Handler      string  `json:"handler"`
	EverySeconds float64 `json:"every_seconds,omitempty"`
	// LastGood dates the last good checkpoint that was made or restored here.
	LastGood time.Time `json:"last_good,omitzero"`
	// LastChanged is when its content last changed. Only an upload compares that.
	LastChanged time.Time `json:"last_changed,omitzero"`
	// LastPeriodic is its last run on the timer or for `watch`.
	LastPeriodic *history.Run `json:"last_periodic,omitempty"`
}

// PlanEntry is one handler of the daemon's plan.
type PlanEntry struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Does string `json:"does"`
	// Seconds is the most time that it has in a preemption.
	Seconds float64 `json:"seconds"`
	// Subject is a job's folder and store.
	Subject string `json:"subject,omitempty"`
}

// AskStatus asks the daemon in runtimeDir. The error may wrap ErrNoDaemon.
func AskStatus(ctx context.Context, runtimeDir string) (status Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err = socket.Call(ctx, runtimeDir, StatusRoute, struct{}{}, func(s Status) { status = s })
	return status, err
}

// identifyTimeout is how long a command that only shows things waits for the VM's name.
const identifyTimeout = 3 * time.Second

// Identify says which VM this is, as the daemon in runtimeDir or else the metadata
// server has it. The answer is not known if neither does.
func Identify(ctx context.Context, runtimeDir string) event.Instance {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	fromDaemon, cancelAsk := context.WithTimeout(ctx, identifyTimeout/3)
	defer cancelAsk()
	if status, _ := AskStatus(fromDaemon, runtimeDir); status.Instance.Known() {
		return status.Instance
	}
	return gce.Identify(ctx)
}
