package evidence

import (
	"path/filepath"
	"regexp"
	"strings"
)

// Names reports whether a file at path could count as evidence for pattern. It goes by
// the name alone, so the file need not exist, and a name that only time could show to be
// a draft's passes. Both are absolute.
func Names(pattern, path string) bool {
	parts, names := split(pattern), split(path)
	if len(names) < len(parts) || !startAlike(parts, names) {
		return false
	}
	for i, name := range names {
		part := ""
		if i < len(parts) {
			part = parts[i]
		}
		if draftinessOf(name, part, i < len(names)-1) == draft {
			return false
		}
	}
	return true
}

// Reaches reports whether pattern can name path, or a file below it.
func Reaches(pattern, path string) bool { return startAlike(split(pattern), split(path)) }

func startAlike(parts, names []string) bool {
	for i := range min(len(parts), len(names)) {
		if matches, _ := filepath.Match(parts[i], names[i]); !matches && parts[i] != names[i] {
			return false
		}
	}
	return true
}

func split(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

// RankNumber is the part of a name that says which of a job's processes, or which piece of its save, a file belongs to.
var RankNumber = regexp.MustCompile(`(?i)(rank|shard|worker|proc|process|pid|node|part|gpu)[-_=.]?\d+`)
