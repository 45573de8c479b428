package reporter

import (
	"strings"

	"spot-agent/internal/config"
)

// withoutValues keeps only the place of a mistake in a file's text, since its cause may quote a secret. Only root
// may read that file, and a whole team its reports. What is said of an attribute stays: those are no secrets.
func withoutValues(problem string) string {
	place, cause, _ := strings.Cut(problem, ": ")
	hasLine := strings.HasSuffix(strings.TrimRight(place, "0123456789"), ":")
	if !hasLine || config.IsInAttribute(problem) {
		return problem
	} else if at := strings.Index(cause, "}: neither this VM nor"); at >= 0 {
		return place + ": " + cause[max(strings.LastIndex(cause[:at], "${attr:"), 0):]
	}
	return place + ": a mistake, which `spot-agent check` on the VM explains"
}
