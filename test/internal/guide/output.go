package guide

import (
	"regexp"
	"slices"
	"strings"
)

// varying matches what differs from run to run.
var varying = regexp.MustCompile(strings.Join([]string{
	`\|[#. ]+\|`, // a bar of the timeline
	`\d{8}T[\d.]+Z-[0-9a-f]+|\b[0-9a-f]{12,16}\b`,   // IDs and hashes
	`\d{4}-\d\d-\d\d [\d:]+( [A-Z]{3,4}\b)?`,        // times
	`\b([\d.]+(ms|s|m|h))+\b|[\d.]+ ([KMG]i)?B\b`,   // durations and sizes
	`\b(step|round|pid|weight|about) -?[\d.]+|\d+%`, // a job's progress
	`\d\d+ files|\[\d+\]:`,
}, "|"))

func normalize(line string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, "_")), " ")
}

// Missing returns the first line that the page shows and the output lacks, or "".
// The output may have more lines between those shown, and … stands for any text.
func (s Step) Missing(output string) string {
	printed := strings.Split(output, "\n")
	for shown := range strings.Lines(s.Shown) {
		if shown = strings.TrimSpace(shown); shown == "" || shown == "…" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(normalize(shown)), "…", ".*") + "$")
		found := slices.IndexFunc(printed, func(line string) bool { return pattern.MatchString(normalize(line)) })
		if found < 0 {
			return shown
		}
		printed = printed[found+1:]
	}
	return ""
}
