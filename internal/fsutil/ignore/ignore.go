// Package ignore matches paths against globs as .gitignore does. A path is relative, has
// slashes between its names and none at either end, and need not be UTF-8. The top
// folder itself, "" or ".", matches nothing.
package ignore

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
)

// Patterns are the lines of one list, in their order.
type Patterns []Pattern

// Match reports whether the last pattern that matches this very path is not negated.
// It suits a walk that does not enter the folders that match.
func (ps Patterns) Match(path string, isFolder bool) bool {
	path = runePerByte(path)
	for i := range slices.Backward(ps) {
		if ps[i].matches(path, isFolder) {
			return !ps[i].negated
		}
	}
	return false
}

// Covers reports whether the path or a folder above it is a Match. That is how git
// excludes: nothing below an excluded folder can be included again.
func (ps Patterns) Covers(path string, isFolder bool) bool {
	return len(ps) > 0 && hereOrAbove(path, isFolder, ps.Match)
}

// Selects reports whether the last pattern that matches the path or a folder above it is
// not negated. So a folder selects what is below it, and a later ! takes part of that out.
func (ps Patterns) Selects(path string, isFolder bool) bool {
	path = runePerByte(path)
	for i := range slices.Backward(ps) {
		if hereOrAbove(path, isFolder, ps[i].matches) {
			return !ps[i].negated
		}
	}
	return false
}

func hereOrAbove(path string, isFolder bool, matches func(path string, isFolder bool) bool) bool {
	for !matches(path, isFolder) {
		slash := strings.LastIndexByte(path, '/')
		if slash < 0 {
			return false
		}
		path, isFolder = path[:slash], true
	}
	return true
}

func (p *Pattern) matches(path string, isFolder bool) bool {
	switch {
	case len(p.names) == 0, p.foldersOnly && !isFolder, path == "", path == ".":
		return false
	case !p.anchored:
		return doublestar.MatchUnvalidated(p.names[0], path[strings.LastIndexByte(path, '/')+1:])
	}
	// The library sees one name at a time, because its [!a] would match a slash. Only the
	// latest ** ever takes more, so the time is at most the product of the two lengths.
	globs := p.names
	var retryGlobs []string
	var retryPath string
	for path != "" {
		name, rest, _ := strings.Cut(path, "/")
		switch {
		case len(globs) > 0 && globs[0] == anyFolders:
			globs = globs[1:]
			retryGlobs, retryPath = globs, rest
		case len(globs) > 0 && doublestar.MatchUnvalidated(globs[0], name):
			globs, path = globs[1:], rest
		case retryPath != "":
			globs, path = retryGlobs, retryPath
			_, retryPath, _ = strings.Cut(retryPath, "/")
		default:
			return false
		}
	}
	return len(globs) == 0
}

// runePerByte makes the library compare bytes, as git does. It would otherwise take all
// bytes that are not UTF-8 for the same character.
func runePerByte(text string) string {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			wide := []byte(text[:i])
			for _, b := range []byte(text[i:]) {
				wide = utf8.AppendRune(wide, rune(b))
			}
			return string(wide)
		}
	}
	return text
}
