package doctor

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"spot-agent/handlers/finding"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/systemd/triage"
	"spot-agent/internal/ui/humanize"
)

// judgeWaiting shows who would wait for each handler if it were slow, and who would not.
func (e *examination) judgeWaiting(ctx context.Context, m *manager.Manager) (findings []finding.Finding) {
	const check = "waiting"
	if !e.config.Plan.HoldsOS() {
		return []finding.Finding{finding.Passed(check, "no unit would wait for its SIGTERM")}
	}
	if !manager.Local() {
		return nil
	}
	survey := triage.NewSurvey(e.daemon.PID)
	inventory, err := m.Inventory(ctx, nil)
	if err == nil {
		err = survey.Glance()
	}
	if err != nil {
		return []finding.Finding{finding.Warned(check, "cannot tell what the handlers use, so every unit would wait for them: "+err.Error(), "modprobe unix_diag, and run doctor as root")}
	}
	var uses []triage.Use
	for _, spec := range e.config.Plan.Specs() {
		if !spec.HoldsOS(nil) {
			continue
		}
		use := spec.Usage(ctx, nil)
		uses = append(uses, use)
		own := []finding.Finding{finding.Passed(check, "only the base system would wait until it ends; name in `uses` what else it needs")}
		if held := survey.Decide(inventory, []triage.Use{use}).HeldFor(spec.Name); len(held) > 0 {
			own[0] = finding.Passed(check, "these would wait until it ends: %s", listUnits(held))
		}
		for _, name := range spec.DeclaredUsage().Units {
			own = append(own, judgeExistence("uses", name, m.Running(ctx, name)))
		}
		for _, f := range own {
			f.Handler = spec.Name
			findings = append(findings, f)
		}
	}
	verdict := survey.Decide(inventory, uses)
	if verdict.Stop = append(verdict.Stop, verdict.Containers...); len(verdict.Stop) > 0 {
		findings = append(findings, finding.Passed(check, "these would wait until %s before the power cut at most: %s", triage.Lead, listUnits(verdict.Stop)))
	}
	return findings
}

// containerName is a container's ID or scope. Docker shows the first 12 digits.
var containerName = regexp.MustCompile(`(?:docker-)?([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?`)

func listUnits(names []string) string {
	list := strings.Join(slices.Sorted(slices.Values(names)), ", ")
	return humanize.Shorten(containerName.ReplaceAllString(list, "container $1"), 2000)
}
