package handlers

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/ui/humanize"
)

// checkpoint asks a workload to save, and gets what it saved onto the disk
// and, with `upload`, off the VM.
type checkpoint struct {
	action
	Path strictyaml.Path `yaml:"path"`
	offsite
	periodic

	spec   *Spec
	ledger history.Book
}

func (h *checkpoint) Prepare(d *strictyaml.Decoder, spec *Spec) {
	h.saves, h.spec, h.ledger.Handler = true, spec, spec.Name
	h.prepare(d, spec)
	if h.Path == "" {
		h.refuseIdle(d, ", a `path`")
	}
	if strings.ContainsAny(string(h.Path), "*?") {
		d.Errorf(&h.Path, "path takes a file or a folder, not a pattern")
	}
	if !d.Faulty() {
		h.prepareUpload(d)
		h.preparePeriodic(d)
	}
}

func (h *checkpoint) Describe() string {
	var after string
	switch {
	case h.Path != "":
		after = "sync " + string(h.Path)
	case h.Until != nil && h.Until.File != "":
		after = "sync it"
	}
	if h.Upload != "" {
		after += ", upload it to " + string(h.Upload)
	}
	if h.Every > 0 {
		return h.describe("", after) + "; also every " + humanize.Duration(h.Every)
	}
	return h.describe("", after)
}

func (h *checkpoint) Run(ctx context.Context, turn *Turn) error {
	return h.save(ctx, turn, justSend)
}

// save is the whole job, in an event or on the timer.
func (h *checkpoint) save(ctx context.Context, turn *Turn, around func(send func() error) error) error {
	askedTwice := h.unanswered.Swap(true)
	saved, verdict := h.runAround(ctx, turn, around)
	if ctx.Err() == nil {
		h.unanswered.Store(false)
	}
	if verdict != nil && !errors.Is(verdict, errUnconfirmed) {
		_ = durable.Trees(saved...) // what other targets have saved
		return verdict
	}
	if h.hasTarget() {
		turn.remember(savedMemo, time.Since(turn.Started).String())
	} else {
		turn.remember(savedMemo, "0s") // nothing that a cut could tear
	}
	if h.Upload != "" && verdict == nil {
		if askedTwice && h.Every > 0 && h.Until != nil {
			return h.uploadEitherAnswer(ctx, turn, saved)
		}
		return h.syncAndUpload(ctx, turn, saved)
	}
	if err := h.sync(turn, saved, verdict == nil); err != nil {
		return err
	}
	if h.Upload != "" {
		return notUploaded(verdict)
	}
	if verdict == nil && h.Every > 0 {
		h.noteGood(turn, time.Now())
	}
	return verdict
}

func (h *checkpoint) sync(turn *Turn, saved []string, confirmed bool) error {
	if h.Path != "" {
		saved = append(saved, string(h.Path))
	}
	if len(saved) == 0 || !confirmed && isGone(string(h.Path)) {
		return nil
	}
	detail := turn.lastNote()
	turn.Note("still syncing %s to disk", saved[len(saved)-1])
	if err := durable.Trees(saved...); err != nil {
		return err
	}
	if detail == "" {
		turn.Note("%s is on disk", saved[0])
	} else {
		turn.Note("%s and synced", detail)
	}
	return nil
}

// noteGood dates the last checkpoint that a new start could use.
func (h *checkpoint) noteGood(turn *Turn, at time.Time) {
	h.ledger.Update(turn.StateDir, turn.Log, func(page *history.Page) { page.LastGood = at })
}

// Identify tells the handler which VM it is on, so that its Ledger shows no other's runs.
func (s *Spec) Identify(vm func() event.Instance) {
	if h, ok := s.Handler.(*checkpoint); ok {
		h.ledger.Identify(vm)
	}
}

// ClaimLedger puts that VM's name on the runs that were noted without one.
func (s *Spec) ClaimLedger(stateDir string, log logrus.FieldLogger) {
	if h, ok := s.Handler.(*checkpoint); ok {
		h.ledger.Claim(stateDir, log)
	}
}

// Ledger returns what is known of a checkpoint's runs. It is empty for other
// types, and for a checkpoint with neither `upload` nor `every`.
func (s *Spec) Ledger(stateDir string) history.Page {
	h, ok := s.Handler.(*checkpoint)
	if !ok || h.Upload == "" && h.Every == 0 {
		return history.Page{}
	}
	page := h.ledger.Read(stateDir)
	if page.Every = h.Every; h.Every == 0 {
		page.Periodic = nil
	}
	return page
}

func (h *checkpoint) Diagnose(ctx context.Context, host Host) []finding.Finding {
	findings := h.action.Diagnose(ctx, host)
	if h.Path != "" {
		findings = append(findings, diagnoseFolder(string(h.Path)))
	}
	if h.Signal != 0 && h.Until == nil {
		findings = append(findings, finding.Warned("evidence", "nothing shows when this checkpoint is complete, so nothing waits for it",
			"add `until: {file: PATH}` or `until: {exit: true}`"))
	}
	if h.Upload != "" {
		findings = append(findings, h.diagnoseUpload(ctx, host)...)
	}
	return findings
}
