package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/action"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/ui/humanize"
)

const nameTimeout = time.Second

// Diagnose says whether a save would work now.
func (s *Saver) Diagnose(ctx context.Context, host handlers.Host) (findings []finding.Finding) {
	if s.Path != "" {
		findings = append(findings, action.DiagnoseFolder(string(s.Path)))
	}
	if ask := s.ask.Keys(); ask.Signal && !ask.Until {
		findings = append(findings, finding.Warned("evidence", "nothing shows when this checkpoint is complete, so nothing waits for it",
			"add `until: {file: PATH}` or `until: {exit: true}`"))
	}
	if folder := s.evidenceFolder(); s.Upload == "" && folder != "" {
		if doubt := durable.Doubt(folder); doubt != "" {
			findings = append(findings, durable.Warning("path", doubt))
		}
	}
	if s.Upload != "" {
		findings = slices.Concat(findings, s.diagnoseEvidence(), s.diagnoseUpload(ctx, host))
	}
	if s.Watch != "" {
		findings = append(findings, s.judgeMatches(string(s.Watch)))
	}
	return findings
}

// diagnoseUpload writes nothing, so only a save proves an upload.
func (s *Saver) diagnoseUpload(ctx context.Context, host handlers.Host) []finding.Finding {
	aside, err := archive.CheckPath(string(s.Path), s.Restore)
	if err != nil {
		return []finding.Finding{finding.Failed("upload", err.Error(), "set `path` to the real file or folder, with no symlink on the way")}
	}
	findings := s.diagnoseBucket(ctx, host)
	for _, folder := range aside {
		findings = append(findings, finding.Warned("restore", folder+" holds files that a restore moved aside", "take what you need from it, and delete it"))
	}
	return findings
}

func (s *Saver) diagnoseBucket(ctx context.Context, host handlers.Host) []finding.Finding {
	naming, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	remote, err := s.Archive(naming, host.StateDir, host.Instance)
	if err != nil {
		return []finding.Finding{finding.Failed("bucket", err.Error(), "let it reach the metadata server")}
	}
	findings := backend.Diagnose(ctx, remote.Location)
	if slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Status == finding.Fail }) {
		return findings
	}
	preflight, err := remote.Preflight(ctx)
	findings = append(findings, s.judgePreflight(remote, preflight, err))
	findings = append(findings, judgeDamage(preflight)...)
	findings = append(findings, backend.DiagnoseCost(ctx, remote.Location, preflight.BytesPerSave, s.Every)...)
	if s.Export != nil {
		findings = append(findings, diagnoseExport(ctx, naming, remote)...)
	}
	return findings
}

// judgeDamage names what stops a prune.
func judgeDamage(preflight archive.Preflight) (findings []finding.Finding) {
	if err := preflight.ManifestDamage; err != nil {
		findings = append(findings, finding.Warned("store", "the manifest had to be rebuilt ("+err.Error()+"), so nothing is pruned", "run `spot-agent save`, which writes it anew"))
	}
	for _, c := range preflight.Unreadable {
		remedy := "put the index back, or run `spot-agent save`: a prune drops a checkpoint whose index is lost once a newer one is whole"
		if errors.Is(c.Err, format.ErrTooNew) {
			remedy = "upgrade spot-agent"
		} else if !format.IsDamage(c.Err) {
			remedy = "let this VM read it"
		}
		if preflight.Latest != nil && c.ID == preflight.Latest.ID {
			findings = append(findings, finding.Failed("store", fmt.Sprintf("the latest checkpoint, %s, cannot be restored: %v", c.ID, c.Err), remedy))
		} else {
			findings = append(findings, finding.Warned("store", fmt.Sprintf("checkpoint %s cannot be restored, and stops each prune while it is kept: %v", c.ID, c.Err), remedy))
		}
	}
	return findings
}

// diagnoseExport reports only what would stop an upload to there.
func diagnoseExport(ctx, naming context.Context, remote *archive.Archive) []finding.Finding {
	to, err := remote.Export.To(naming)
	if err != nil {
		return []finding.Finding{finding.Failed("export", err.Error(), "let it reach the metadata server")}
	}
	findings := slices.DeleteFunc(backend.Diagnose(ctx, to), func(f finding.Finding) bool { return f.Status == finding.Pass })
	for i := range findings {
		findings[i].Check = "export"
	}
	if len(findings) == 0 {
		return []finding.Finding{finding.Passed("export", "files can be written to %s", to)}
	}
	return findings
}

func (s *Saver) judgePreflight(remote *archive.Archive, preflight archive.Preflight, err error) finding.Finding {
	switch {
	case errors.Is(err, tree.ErrChanged):
		return finding.Warned("upload", remote.Path+" was replaced while it was being read", "run `spot-agent doctor` again")
	case err != nil:
		return finding.Failed("upload", err.Error(), "mend that, or correct `path` and `upload`")
	case preflight.Latest == nil:
		return finding.Passed("upload", "%s has no checkpoint yet", remote.Location)
	}
	latest := fmt.Sprintf("%s (%s, %s old)", preflight.Latest.ID, humanize.Bytes(preflight.Latest.Bytes), humanize.Duration(time.Since(preflight.Latest.Created)))
	origin := fmt.Sprintf("was uploaded from %s, not %s", humanize.Line(preflight.OtherSource), remote.Path)
	if setback := preflight.Setback; setback != nil {
		problem, remedy := setback.Cause+", so this VM's uploads would not become the latest, which is "+latest, setback.Remedy
		if preflight.OtherSource != "" {
			problem += "; it " + origin
		}
		if AreNested(preflight.OtherSource, remote.Path) {
			remedy = "correct `path`; if it is right, " + remedy
		} else if preflight.OtherSource != "" {
			remedy += "; if `path` is mistyped, correct it first"
		}
		return finding.Failed("restore", problem, remedy)
	}
	if pattern := s.ask.Keys().UntilFile; preflight.OtherSource != "" && pattern != "" && !evidence.Reaches(pattern, remote.Path) {
		return finding.Warned("upload", fmt.Sprintf("checkpoint %s %s, and `until.file` %s is outside `path`", latest, origin, pattern),
			"set `path` to where the workload saves, since nothing else is uploaded")
	}
	return finding.Passed("upload", "the latest checkpoint is %s", latest)
}

// AreNested reports whether path is a parent or a child of the one that a checkpoint was uploaded
// from. That looks like a slip in the config, whereas two VMs may well keep their work in different places.
func AreNested(source, path string) bool {
	return source != "" && (confine.IsWithin(source, path) || confine.IsWithin(path, source))
}
