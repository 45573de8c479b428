package handlers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/ui/humanize"
)

const namePatience = time.Second

// diagnoseUpload writes nothing, so only a rehearsal proves an upload.
func (h *checkpoint) diagnoseUpload(ctx context.Context, host Host) []finding.Finding {
	aside, err := archive.CheckPath(string(h.Path), h.Restore)
	if err != nil {
		return []finding.Finding{finding.Failed("upload", err.Error(), "set `path` to the real file or folder, with no symlink on the way")}
	}
	findings := h.diagnoseBucket(ctx, host)
	for _, folder := range aside {
		findings = append(findings, finding.Warned("restore", folder+" holds files that a restore moved aside", "take what you need from it, and delete it"))
	}
	return findings
}

func (h *checkpoint) diagnoseBucket(ctx context.Context, host Host) []finding.Finding {
	naming, cancel := context.WithTimeout(ctx, namePatience)
	defer cancel()
	store, err := h.archive(naming, host.StateDir, host.Instance)
	if err != nil {
		return []finding.Finding{finding.Failed("bucket", err.Error(), "let it reach the metadata server")}
	}
	findings := backend.Diagnose(ctx, store.Location)
	if slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Status == finding.Fail }) {
		return findings
	}
	return append(findings, h.judgeStanding(ctx, store))
}

func (h *checkpoint) judgeStanding(ctx context.Context, store *archive.Archive) finding.Finding {
	standing, err := store.Preflight(ctx)
	switch {
	case errors.Is(err, archive.ErrChanged):
		return finding.Warned("upload", store.Path+" is changing right now", "have the workload hold still from its evidence until the upload ends")
	case err != nil:
		return finding.Failed("upload", err.Error(), "mend that, or correct `path` and `upload`")
	case standing.Latest == nil:
		return finding.Passed("upload", "%s has no checkpoint yet", store.Location)
	}
	latest := fmt.Sprintf("%s (%s, %s old)", standing.Latest.ID, humanize.Bytes(standing.Latest.Bytes), humanize.Duration(time.Since(standing.Latest.Created)))
	origin := fmt.Sprintf("was uploaded from %s, not %s", humanize.Line(standing.OtherSource), store.Path)
	if standing.Aside {
		problem := "this VM has not restored checkpoint " + latest + ", so its uploads would not become the latest"
		remedy := "run `spot-agent restore`, or `spot-agent restore --keep-local` to go on from this VM's files"
		if standing.OtherSource != "" {
			problem, remedy = problem+"; it "+origin, "correct `path`; if it is right, "+remedy
		}
		return finding.Failed("restore", problem, remedy)
	}
	if standing.OtherSource != "" && h.Until != nil && h.Until.File != "" && !evidence.Reaches(string(h.Until.File), store.Path) {
		return finding.Warned("upload", fmt.Sprintf("checkpoint %s %s, and `until.file` %s is outside `path`", latest, origin, h.Until.File),
			"set `path` to where the workload saves, since nothing else is uploaded")
	}
	return finding.Passed("upload", "the latest checkpoint is %s", latest)
}
