package reporter

import (
	"context"
	"reflect"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/job"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

const (
	// notePatience is how long after the start a note waits for the VM's name.
	notePatience = 10 * time.Second
	// jobsPatience is how long it waits for the state of the jobs and checkpoints.
	jobsPatience = 5 * time.Second
	// lookPeriod is how soon a note shows what nobody announces, such as a watcher that has gone blind.
	lookPeriod = 5 * time.Minute
)

// KeepNoting sends the boot's note whenever it has changed, and at each heartbeat, until ctx
// ends. It also sends what the store lacks of past, which may block. Only the daemon may call it.
func (r *Reporter) KeepNoting(ctx context.Context, past func() []*event.Report) {
	if _, isOn := async.Receive(ctx, r.news); !isOn {
		return
	}
	r.awaitVM(notePatience)
	r.Watcher.AwaitFirstLook(ctx)
	go func() { r.sendPast(past()) }()
	for ctx.Err() == nil {
		r.note(false, jobsPatience)
		async.Await(ctx, r.news, time.Now().Add(lookPeriod))
	}
}

// NoteNow sends the boot's note if it has changed, and gives the store up to limit to take it.
func (r *Reporter) NoteNow(ctx context.Context, limit time.Duration) {
	if r.isOn() {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		r.awaitVM(eventPatience)
		r.note(false, jobsPatience)
		r.Flush(ctx)
	}
}

// NoteExit brings the note up to date for the last time. Only on a VM that stays is the agent's exit news.
func (r *Reporter) NoteExit(isVMGoing bool) { r.note(!isVMGoing, diskTimeout) }

func (r *Reporter) note(isStopping bool, patience time.Duration) {
	r.noting.Lock()
	defer r.noting.Unlock()
	origin, cfg, now := r.Origin(), r.Config(), time.Now().UTC()
	if origin == nil || r.noted.Stopped {
		return
	}
	if r.noted.WrittenAt.IsZero() {
		r.noted = r.boot.Load().recall(string(cfg.RuntimeDir))
	}
	note := format.Note{
		Origin: r.complete(*origin, cfg.Plan.DryRun), BootedAt: r.boot.Load().Began, ConfigSince: now, Stopped: isStopping, Handlers: []string{},
	}
	if note.Config.ChangeWaits = r.ChangeWaits(); r.noted.Config.Hash == cfg.Hash {
		note.ConfigSince = r.noted.ConfigSince
	}
	if state, _ := r.Engine.State(); state.Report != nil && state.Report.DueMS > 0 && !state.Report.Rehearsal {
		note.AnnouncedAt = state.Report.NoticedAt.UTC()
	} else {
		note.AnnouncedAt = r.noted.AnnouncedAt
	}
	if health := r.Watcher.Health(); !health.Watching {
		note.Blind = humanize.Shorten(health.Cause, format.MaxCause)
	}
	for _, spec := range cfg.Plan.Specs() {
		note.Handlers = append(note.Handlers, spec.Name)
	}
	surveyed := make(chan work, 1)
	go func() { surveyed <- r.survey(cfg, now) }()
	w, isKnown := async.Await(r.life, surveyed, now.Add(patience))
	for i, status := range w.jobs {
		j := format.Job{Name: status.Name, State: string(status.Phase), Since: status.Since, ExitStatus: status.ExitStatus, Preemptions: status.Preemptions}
		if place, err := cfg.Jobs[i].Saver.Upload.Locate(status.Name, r.Watcher.Instance()); err == nil {
			j.Upload = place.String()
		}
		note.Jobs = append(note.Jobs, j)
	}
	note.Jobs = withEarlierJobs(note.Jobs, r.noted.Jobs)
	// Each checkpoint moves its date, so those wait for the heartbeat.
	if note.WrittenAt, note.Saves = r.noted.WrittenAt, r.noted.Saves; !isKnown {
		note.Jobs, w.saves = r.noted.Jobs, r.noted.Saves
	}
	if reflect.DeepEqual(note, r.noted) && now.Sub(note.WrittenAt) < format.Heartbeat-lookPeriod {
		return
	}
	note.WrittenAt, note.Saves = now, w.saves
	r.noted = note
	r.boot.Load().remember(string(cfg.RuntimeDir), note)
	// That clock is never set back, and goes on when the agent restarts.
	r.outbox.Put(note.Encode(proc.SinceBoot().Microseconds()))
}

// withEarlierJobs adds those that have left the config in this boot, since only its last note is read.
func withEarlierJobs(present, noted []format.Job) []format.Job {
	all := present
	for _, j := range noted {
		isPresent := slices.ContainsFunc(present, func(p format.Job) bool { return p.Name == j.Name && p.Upload == j.Upload })
		if isPresent || j.State == string(job.New) || len(all) == format.MaxHandlers {
			continue
		}
		if job.Phase(j.State).IsLive() {
			j.State = string(job.Stopped)
		}
		all = append(all, j)
	}
	return all
}
