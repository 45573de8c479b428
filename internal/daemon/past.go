package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/record"
)

// definitionTimeout is all that a stuck state_dir can cost an agent that carries on.
const definitionTimeout = 250 * time.Millisecond

// armRecorder has state_dir get ready for an event under cfg, in the background.
func (a *Agent) armRecorder(cfg *config.Config) {
	var definitions []event.Definition
	for _, spec := range cfg.Plan.Specs() {
		if d := spec.Definition(); d.ID != event.NoResume {
			definitions = append(definitions, d)
		}
	}
	a.recorder.Arm(definitions)
	a.recorder.Flush(0) // starts it now
}

// learnDefinitions gives the engine the event's handlers as they were configured then.
func (a *Agent) learnDefinitions(report *event.Report) {
	cfg := a.config.Load()
	specs := cfg.Plan.Specs()
	for _, h := range report.Handlers {
		if report.Settled || h.Resume != nil || h.Definition == "" || h.Definition == event.NoResume {
			continue
		}
		if i := slices.IndexFunc(specs, func(s *handlers.Spec) bool { return s.Definition().ID == h.Definition }); i >= 0 {
			a.engine.Learn(specs[i])
			continue
		}
		definition, err := record.ReadDefinition(string(cfg.StateDir), h.Definition)
		var spec *handlers.Spec
		if err == nil {
			spec, err = handlers.Redefine(definition)
		}
		if err != nil {
			a.log.WithError(err).WithField("handler", h.Name).Warn("cannot read the handler's config from the time of the event; today's resume stands in")
			continue
		}
		a.engine.Learn(spec)
	}
}

// carryOn takes up the event that an earlier agent left in this boot, and returns
// its ID, or "" if there is none.
func (a *Agent) carryOn() (id string) { return a.takeUp(a.claimJournal()) }

func (a *Agent) claimJournal() *record.Recovered {
	recovered, err := a.journal.Claim()
	if err != nil {
		a.log.WithError(err).Warn("cannot keep a journal in runtime_dir: no carrying on after a crash")
	}
	return recovered
}

func (a *Agent) takeUp(recovered *record.Recovered) (id string) {
	if recovered == nil {
		return ""
	}
	report := event.Replay(recovered.Entries)
	a.recorder.Rewrite(recovered)
	a.announcer.remember(report)
	if entry := a.log.WithField("event", report.ID).WithField("results", report.Summary()); !report.Ended {
		entry.Warn("restarted during an event; carrying on under its deadline")
	} else if report.Closed == "" {
		entry.Info("restarted after an event; its handlers do not run again")
	}
	async.Within(definitionTimeout, func() { a.learnDefinitions(report) })
	a.engine.CarryOn(recovered.Entries, recovered.Noticed)
	return report.ID
}

// inherit reads state_dir, says how the last event ended, and has the engine run
// the resumes that are still owed. A stuck disk holds up nothing else.
func (a *Agent) inherit(ctx context.Context, carriedOn string) {
	defer close(a.inherited)
	stateDir := string(a.config.Load().StateDir)
	runs, runsErr := record.ReadPeriodic(stateDir)
	events, err := record.Read(stateDir)
	if err = errors.Join(err, runsErr); err != nil {
		a.log.WithError(err).Warn("cannot read every past event")
	}
	past := a.leaveOutOtherVMs(ctx, append(runs, events...))
	var reports []*event.Report
	for i, stored := range past {
		report, isLast := stored.Report, i == len(past)-1
		if report.ID == carriedOn || stored.Live || report.Settled && !isLast {
			continue
		}
		if !report.Settled && !stored.Own {
			a.log.WithField("event", report.ID).Warn("another user could have written this record, so nothing is resumed for it")
			continue
		}
		if !report.Settled {
			a.logPast(report)
			a.learnDefinitions(report)
			a.awaitFirstLook(ctx)
		}
		reports = append(reports, report)
	}
	a.engine.Inherit(reports...)
}

// leaveOutOtherVMs drops what came with the image that this VM was made from.
func (a *Agent) leaveOutOtherVMs(life context.Context, past []record.Stored) []record.Stored {
	if !slices.ContainsFunc(past, func(s record.Stored) bool { return s.Maker.Known() }) {
		return past
	}
	ctx, cancel := context.WithTimeout(life, identityTimeout)
	defer cancel()
	vm := a.awaitIdentity(ctx)
	if life.Err() != nil {
		return nil
	} else if !vm.Known() {
		a.log.Warn("the metadata server has not said which VM this is, so the record is taken for this one's")
	}
	return record.Of(vm, past)
}

func (a *Agent) logPast(report *event.Report) {
	entry := a.log.WithFields(logrus.Fields{
		"event": report.ID, "reason": report.Reason, "noticed_at": report.NoticedAt.Format(time.RFC3339), "results": report.Summary(),
	})
	if report.Reason == event.Periodic {
		entry.Info("a periodic checkpoint had not been resumed when the last agent ended")
	} else if report.FellShort() {
		entry.Warn("the last boot ended in an event in which handlers fell short; see `spot-agent report`")
	} else {
		entry.Info("the last boot ended in an event whose handlers all ended well")
	}
}

// awaitInheritance waits until it is known whether a resume is owed, unless the
// disk takes too long to say.
func (a *Agent) awaitInheritance(ctx context.Context) {
	select {
	case <-a.inherited:
	case <-time.After(2*firstLookPatience - time.Since(a.started)):
	case <-ctx.Done():
	}
}
