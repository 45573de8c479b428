package doctor

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"spot-agent/handlers/finding"
	"spot-agent/internal/systemd/manager"
)

const (
	acpidUnit  = "acpid.service"
	acpidRules = "/etc/acpi/events"
	// powerEvent is how acpid words a press of the power button.
	powerEvent = "button/power PBTN 00000080 00000000"
)

// judgeAcpid returns nil unless acpid acts on the power button. RHEL 8's rule runs
// "shutdown -h now", which before systemd 251 does not ask logind.
func judgeAcpid(ctx context.Context, m *manager.Manager) []finding.Finding {
	rule := powerRule(acpidRules)
	if rule == "" || m.Running(ctx, acpidUnit) != nil {
		return nil
	}
	const remedy = "systemctl disable --now acpid; logind powers off by itself"
	problem := "acpid takes the power button past logind's lock, by " + rule
	if covers, _ := m.GuardCoversAll(ctx); covers && m.Running(ctx, manager.Guard) == nil {
		return []finding.Finding{finding.Warned("power-key", problem+", so only the guard holds the OS", remedy)}
	}
	return []finding.Finding{finding.Failed("power-key", problem+", and the guard does not cover every unit here", remedy)}
}

// powerRule returns the file of a rule that matches the power button, or "".
func powerRule(dir string) string {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || strings.HasSuffix(entry.Name(), "~") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		text, _ := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if key, pattern, _ := strings.Cut(line, "="); strings.EqualFold(strings.TrimSpace(key), "event") {
				if matches, _ := regexp.MatchString("(?i)"+strings.TrimSpace(pattern), powerEvent); matches {
					return path
				}
			}
		}
	}
	return ""
}
