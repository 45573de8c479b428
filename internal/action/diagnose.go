package action

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"spot-agent/handlers/finding"
	"spot-agent/internal/action/template"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

// Diagnose checks what the ask and the evidence depend on.
func (a *Action) Diagnose(ctx context.Context) (findings []finding.Finding) {
	if a.ask != nil {
		findings = a.ask.diagnose(ctx)
	}
	if a.Process != nil {
		findings = append(findings, a.diagnoseProcess(ctx)...)
	}
	if a.Until != nil {
		findings = append(findings, a.Until.diagnose(ctx)...)
	}
	return findings
}

func (a *Action) diagnoseProcess(ctx context.Context) []finding.Finding {
	found, err := a.Process.find(ctx)
	if err != nil && a.Process.own != nil {
		return nil // its type says why
	} else if err != nil {
		return []finding.Finding{missing("process", err, a.optional, remedyFor(err, "start it, correct `process`, or set `optional: true`"))}
	}
	found, lookAlikes := a.withoutLookAlikes(found)
	findings := []finding.Finding{finding.Passed("process", "%s", listProcesses(found))}
	if len(lookAlikes) > 0 {
		findings = append(findings, finding.Warned("process", baseline{LookAlikes: lookAlikes}.leftAlone(),
			"narrow `process`: while the job is not running, they may get its signal"))
	}
	if u := a.Until; len(found) > 1 && u != nil && u.File != "" && u.Count == 0 && !u.Exit {
		findings = append(findings, finding.Warned("evidence", fmt.Sprintf("the first new file confirms all %d processes", len(found)),
			"add `count` to `until`: the number of files that they write together"))
	}
	var deaf []proc.Process
	for _, p := range found {
		if a.Signal != 0 && !p.Catches(syscall.Signal(a.Signal)) && syscall.Signal(a.Signal) != syscall.SIGKILL {
			deaf = append(deaf, p)
		}
	}
	if len(deaf) > 0 {
		findings = append(findings, finding.Warned("signal", fmt.Sprintf("%s does not seem to catch %s", listProcesses(deaf), a.Signal),
			"give the program a handler for it, and confirm with `spot-agent rehearse`"))
	}
	return findings
}

// missing reports a target that cannot be reached. An optional one may be absent.
func missing(check string, err error, optional bool, remedy string) finding.Finding {
	if optional && errors.Is(err, proc.ErrNotRunning) {
		return finding.Passed(check, "%v; it is optional", err)
	}
	return finding.Failed(check, err.Error(), remedy)
}

func diagnoseSecrets(templates []template.Text) (findings []finding.Finding) {
	for _, t := range templates {
		for _, path := range t.SecretFiles() {
			_, err := template.ReadSecret(path)
			findings = append(findings, finding.Of("secret", err, path+" is readable", remedyFor(err, "put the secret in that file")))
		}
	}
	return findings
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*confine.Refusal](err)
	return refused
}

// remedyFor replaces the usual remedy if the path was refused.
func remedyFor(err error, usual string) string {
	if isRefusal(err) {
		return "name the real path in the config, or one whose links and folders belong to root"
	}
	return usual
}

// DiagnoseFolder checks a path that the workload may create only when asked.
func DiagnoseFolder(path string) finding.Finding {
	switch err := confine.Reach(path, confine.Read); {
	case isRefusal(err):
		return finding.Failed("path", err.Error(), remedyFor(err, ""))
	case err != nil:
		return finding.Warned("path", path+" does not exist yet", "correct the path, unless the workload creates it")
	}
	return finding.Passed("path", "%s exists", path)
}
