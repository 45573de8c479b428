package evidence

import (
	"path/filepath"
	"regexp"
	"strings"
)

const wildcards = `*?[\`

var unfinishedMarker = regexp.MustCompile(`(?i)^[._]?(incomplete|in[_-]?progress|unfinished)(\.txt)?$|[_-]is[_-]incomplete(\.txt)?$`)

// MarksUnfinished reports whether a file of this name says that its folder is not whole yet.
func MarksUnfinished(name string) bool {
	return hasMarkerWord(name) && unfinishedMarker.MatchString(name)
}

// hasMarkerWord is the quick test. A regular expression for each of very many names would take longer than listing them.
func hasMarkerWord(name string) bool {
	lower := strings.ToLower(name)
	return strings.Contains(lower, "incomplete") || strings.Contains(lower, "progress") || strings.Contains(lower, "unfinished")
}

// IsSaveFolder reports whether pattern gives each save a folder, and this is one of them, as
// /out/step-7 is for /out/step-*/model.pt. It goes by the name alone. Both are absolute.
func IsSaveFolder(pattern, folder string) bool {
	parts, names := split(pattern), split(folder)
	last := len(names) - 1
	if last < 0 || last >= len(parts)-1 || !startAlike(parts, names) || !strings.ContainsAny(parts[last], wildcards) {
		return false
	}
	if strings.ContainsAny(filepath.Join(parts[last+1:len(parts)-1]...), wildcards) {
		return false // the saves lie further down
	}
	// A bare * also takes logs/, and with a wildcard for the file, whole runs.
	return parts[last] != "*" || strings.ContainsAny(names[last], "0123456789") && !strings.ContainsAny(parts[len(parts)-1], wildcards)
}
