package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/ui/humanize"
	"spot-agent/watcher/gce"
)

// checkAttributes finds those that are meant for the agent, and that it does not read.
func (e *examination) checkAttributes(ctx context.Context) (findings []finding.Finding) {
	if cause := e.config.DryRunCause(); cause != "" {
		findings = append(findings, finding.Warned("dry-run", "because of "+cause+", no handler runs and nothing is saved; the other checks are of the plan that would run",
			"turn it off once the reports look right"))
	}
	if e.config.MetadataConfig || !e.instance.Known() {
		return findings
	}
	ctx, cancel := context.WithTimeout(ctx, config.ShortWait)
	defer cancel()
	attributes, _ := gce.ReadAttributes(ctx)
	for _, name := range []string{config.ConfigAttribute, config.DryRunAttribute} {
		if _, isSet := attributes.Get(name); isSet {
			findings = append(findings, finding.Warned("attribute", "the attribute "+name+" is ignored", "put `metadata_config: true` in "+e.config.Path))
		}
	}
	return findings
}

// checkReports goes by the daemon's own note, since a VM may be allowed to write reports and to
// do nothing else there. It only warns: a report that is lost stops no handler.
func (e *examination) checkReports(ctx context.Context) (findings []finding.Finding) {
	const check = "reports"
	if e.config.ReportTo == "" {
		return nil
	}
	if at, err := e.config.ReportTo.Locate("", e.instance); err == nil && at.Bucket == "" {
		for _, f := range backend.Diagnose(ctx, at) {
			if f.Status != finding.Pass {
				findings = append(findings, finding.Warned(check, f.Message, f.Remedy))
			}
		}
	} else if err == nil {
		if _, err := backend.Open(at, store.Options{}); errors.Is(err, store.ErrPlaceholder) {
			return []finding.Finding{finding.Warned(check, err.Error(), "correct `report_to`")}
		}
	}
	const remedy = "the VM needs the scope cloud-platform, storage.objects.create there, and a route to Cloud Storage; a folder must be mounted"
	switch s := e.daemon; {
	case e.daemonErr != nil || s.ReportTo != string(e.config.ReportTo):
		return findings // the check of the daemon says so
	case s.ReportError != "":
		return append(findings, finding.Warned(check, fmt.Sprintf("%s: %s", s.ReportTo, s.ReportError), remedy))
	case s.ReportedAt.IsZero():
		return append(findings, finding.Warned(check, s.ReportTo+" has not taken this boot's note yet", remedy))
	default:
		return append(findings, finding.Passed(check, "the daemon wrote to %s %s ago", s.ReportTo, humanize.Duration(time.Since(s.ReportedAt))))
	}
}
