// Package strictyaml decodes YAML into structs, forgiving how a value is typed and
// nothing else. It collects every problem, each with its file and line.
package strictyaml

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"spot-agent/internal/ui/humanize"
)

// Position is a line of a file. Line is zero for the file as a whole.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Problem is a mistake, or with Warning a likely one.
type Problem struct {
	Position
	Message string
	Warning bool
}

func (p Problem) String() string {
	if p.Warning {
		return humanize.Line(fmt.Sprintf("%s: warning: %s", p.Position, p.Message))
	}
	return humanize.Line(fmt.Sprintf("%s: %s", p.Position, p.Message))
}

// Problems is an error that lists one problem a line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Hint names the valid spelling nearest to word, or lists them if none is near.
func Hint(word string, valid []string) string {
	word = strings.ToLower(humanize.Shorten(word, 80))
	nearest, least := "", max(2, utf8.RuneCountInString(word)/3)+1
	for _, candidate := range valid {
		candidate = humanize.Shorten(candidate, 80)
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		if len(word) >= 3 && (strings.HasPrefix(lower, word) || strings.HasPrefix(word, lower)) {
			distance = min(distance, 2)
		}
		if distance == 2 && slices.Equal(slices.Sorted(slices.Values([]rune(word))), slices.Sorted(slices.Values([]rune(lower)))) {
			distance = 1 // two letters are swapped
		}
		if distance < least {
			nearest, least = candidate, distance
		}
	}
	if nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "expected one of: " + humanize.Shorten(strings.Join(valid, ", "), 300)
}
