package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/handlers/finding"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/ui/humanize"
	"spot-agent/watcher"
	"spot-agent/watcher/gce"
)

// checkMetadata also learns the VM's name and notice, for the other checks.
func (e *examination) checkMetadata(ctx context.Context) []finding.Finding {
	client := gce.NewClient(nil)
	defer client.Reconnect()
	get := func(key string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		reply, err := client.Get(ctx, key)
		return reply.Value, err
	}
	preempted, err := get(gce.Preempted)
	if err == nil && preempted != "TRUE" && preempted != "FALSE" {
		err = fmt.Errorf("its answer is %q", humanize.Shorten(preempted, 40))
	}
	if err != nil {
		return []finding.Finding{finding.Failed("metadata", fmt.Sprintf("cannot read %s from %s: %v", gce.Preempted, gce.Host(), err),
			"run this on Compute Engine (on GKE, with hostNetwork), or point GCE_METADATA_HOST at `spot-agent simulate`")}
	}
	e.instance = gce.Identify(ctx)
	findings := []finding.Finding{finding.Passed("metadata", "%s answers for %s in %s", gce.Host(), e.instance.Name, e.instance.Zone)}
	if preempted == "TRUE" {
		findings = append(findings, finding.Warned("preempted", "this VM is being preempted now", "see `spot-agent status`"))
	}
	if spot, _ := get(gce.Preemptible); spot == "TRUE" {
		findings = append(findings, finding.Passed("spot", "this is a Spot or preemptible VM"))
	} else {
		findings = append(findings, finding.Warned("spot", "the metadata server does not call this VM preemptible",
			"check its provisioning model; handlers still run on shutdown and maintenance"))
	}
	if attribute, _ := get(gce.NoticeAttribute); attribute != "" {
		notice, err := watcher.ParseWarning(attribute)
		if err != nil {
			return append(findings, finding.Warned("notice", "the attribute spot-agent-notice is ignored: "+err.Error(), "set it to 0s or 120s"))
		}
		e.config = e.config.WithNotice(&notice)
		findings = append(findings, finding.Passed("notice", "the attribute spot-agent-notice sets a notice of %s", notice))
	}
	return findings
}

func (e *examination) checkDaemon(context.Context) []finding.Finding {
	switch {
	case errors.Is(e.daemonErr, control.ErrNoDaemon):
		return []finding.Finding{finding.Failed("daemon", e.daemonErr.Error(), "systemctl enable --now spot-agent, or `spot-agent run`")}
	case e.daemonErr != nil:
		return []finding.Finding{finding.Failed("daemon", e.daemonErr.Error(), "run doctor as the daemon's user")}
	}
	s := e.daemon
	running := finding.Passed("daemon", "running with this config (pid %d)", s.PID)
	switch {
	case s.ChangeWaits:
		running = finding.Warned("daemon", fmt.Sprintf("pid %d runs the plan from before, since the new one would not save a job that runs", s.PID), "let the job end, or stop it")
	case s.Fallback != "":
		running = finding.Failed("daemon", fmt.Sprintf("pid %d started on a broken config, and runs %s", s.PID, s.Fallback.Describe()), remedyForConfig(s.ReloadError))
	case s.ReloadError != "":
		running = finding.Failed("daemon", fmt.Sprintf("pid %d refused its last reload, and runs the plan from before", s.PID), remedyForConfig(s.ReloadError))
	case s.ConfigDigest != e.config.Digest || s.DryRun != e.config.Plan.DryRun || e.config.Fallback != nil:
		running = finding.Failed("daemon", fmt.Sprintf("pid %d runs another config: %s as it was when loaded", s.PID, s.Config), "systemctl reload spot-agent, or send it SIGHUP")
	}
	since := humanize.Duration(time.Since(s.Since))
	watching := finding.Passed("watching", "the daemon has watched for %s", since)
	if !s.Watching {
		watching = finding.Failed("watching", fmt.Sprintf("the daemon has been blind for %s: %s", since, s.Cause), "let it reach the metadata server")
	}
	findings := []finding.Finding{running, watching}
	for _, failure := range s.FailingKeys {
		findings = append(findings, finding.Failed("keys",
			fmt.Sprintf("the daemon has not been able to read %s for %s, and would miss what it announces: %s", failure.Key, humanize.Duration(time.Since(failure.Since)), failure.Cause),
			"look for a proxy that filters the metadata server; a value that is unknown may need a newer agent"))
	}
	if s.LastEvent != nil {
		for _, h := range s.LastEvent.Handlers {
			if h.Resume != nil && h.Resume.Result.FellShort() {
				f := finding.Warned("resume", "its last resume fell short: "+h.Resume.Error, "undo the handler by hand, and mend its `resume`")
				f.Handler = h.Name
				findings = append(findings, f)
			}
		}
	}
	return findings
}

// checkStateDir only warns: a record that cannot be written stops no handler.
func (e *examination) checkStateDir(context.Context) []finding.Finding {
	dir := string(e.config.StateDir)
	existing, err := confine.Resolve(dir+"/", confine.Write|confine.Enter)
	for above := dir; errors.Is(err, os.ErrNotExist); {
		above = filepath.Dir(above)
		existing, err = confine.Resolve(above+"/", confine.Write|confine.Enter)
	}
	if err == nil {
		defer existing.Close()
		err = unix.Access(existing.Pinned(), unix.W_OK)
	}
	var fs unix.Statfs_t
	switch {
	case err != nil || unix.Statfs(existing.Pinned(), &fs) != nil:
	case fs.Type == unix.TMPFS_MAGIC:
		err = errors.New("it is in memory")
	case fs.Bavail == 0:
		err = unix.ENOSPC
	}
	if err != nil {
		return []finding.Finding{finding.Warned("record", fmt.Sprintf("no record or resume would outlive a power cut in %s: %v", dir, err), "put state_dir on a writable disk with room")}
	}
	return []finding.Finding{finding.Passed("record", "%s can be written", dir)}
}
