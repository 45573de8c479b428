package handlers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/store/gcs"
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
	if gcs.ReadOnlyScopes(ctx) {
		return []finding.Finding{finding.Failed("scope", "this VM's access scopes do not allow writing to Cloud Storage, whatever its roles",
			"create the VM with --scopes=cloud-platform, or stop it and use `gcloud compute instances set-service-account`")}
	}
	access := judgeAccess(ctx, store)
	if access.Status == finding.Fail {
		return []finding.Finding{access}
	}
	return []finding.Finding{access, h.judgeStanding(ctx, store)}
}

func judgeAccess(ctx context.Context, store *archive.Archive) finding.Finding {
	const grant = "give the VM's service account roles/storage.objectUser on the bucket"
	lacking, err := store.Lacks(ctx)
	if err == nil && len(lacking) == 0 {
		return finding.Passed("bucket", "%s can be written, read and pruned", store.Location)
	}
	problem := fmt.Sprintf("%s: %v", store.Location, err)
	if err == nil {
		problem = fmt.Sprintf("%s: the bucket does not grant %s", store.Location, strings.Join(lacking, ", "))
	}
	switch {
	case slices.Equal(lacking, []string{gcs.MayGet}):
		return finding.Warned("bucket", problem+", so only objects' own ACLs can allow reading", grant)
	case err == nil:
		return finding.Failed("bucket", problem, grant+"; a grant on the prefix alone does not show here, so prove that with `spot-agent rehearse`")
	case errors.Is(err, gcs.ErrNotFound):
		return finding.Warned("bucket", fmt.Sprintf("%s exists, but its server does not say who may write", store.Location), "run `spot-agent rehearse`")
	case errors.Is(err, archive.ErrNoBucket):
		return finding.Failed("bucket", problem, "create the bucket, or correct `upload`")
	case errors.Is(err, gcs.ErrDenied):
		return finding.Failed("bucket", problem, grant)
	}
	return finding.Failed("bucket", problem, "check the credentials, and the route to Cloud Storage: a VM with no external address needs Private Google Access")
}

func (h *checkpoint) judgeStanding(ctx context.Context, store *archive.Archive) finding.Finding {
	standing, err := store.Standing(ctx)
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
