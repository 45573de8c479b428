package action

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/ui/humanize"
)

var (
	// stepNumber numbers a save. A checkpoint's own number does so only if no rank has it.
	stepNumber       = regexp.MustCompile(`(?i)(global[-_]?)?(step|epoch|iter|iteration|update)s?[-_=.]?\d+`)
	checkpointNumber = regexp.MustCompile(`(?i)(checkpoint|ckpt)[-_=.]?(\d+)`)
	number           = regexp.MustCompile(`\d+`)
	word             = regexp.MustCompile(`[\pL\d]+`)
)

// rankDoubt says why another target may still have a file of its own to write, or returns "".
func (w *wait) rankDoubt(exits exitSummary, saved savedFiles) string {
	ranks, pattern := len(w.before.Targets), w.files.Pattern
	if ranks < 2 || pattern == "" || w.Until.Count > 0 || exits.alive == 0 || saved.vouched {
		return ""
	}
	writers := countWriters(saved.files)
	switch usual := w.files.UsualCount; {
	case !slices.ContainsFunc(saved.files, func(file string) bool { return !namesWholeSave(pattern, file, ranks) }):
		return ""
	case usual > 0:
		if len(saved.files) >= usual {
			return ""
		}
	case writers >= ranks:
		return ""
	case exits.alive <= writers && w.survivorsWrote(saved):
		// They may have written since the files were listed, so it takes one more look.
		if w.survivorsHadWritten {
			return ""
		}
		w.survivorsHadWritten = true
	}
	return fmt.Sprintf("%d processes were asked, and %s may not be all that they save: say how many there are with `count` in `until`",
		ranks, humanize.Count(len(saved.files), "new file"))
}

// survivorsWrote reports whether the files can be those of the targets that have not exited.
// One that has written too little still has its own to come.
func (w *wait) survivorsWrote(saved savedFiles) bool {
	return !slices.ContainsFunc(w.before.Targets, func(t target) bool {
		return !t.Exited() && t.BytesWritten()-t.Written < max(saved.smallest, 1)
	})
}

// countWriters guesses how many processes wrote the files. Those of one rank have the same
// numbers in their names, and a file with none beside them is shared.
func countWriters(files []string) int {
	numbered := map[string]bool{}
	for _, file := range files {
		numbered[strings.Join(number.FindAllString(file, -1), " ")] = true
	}
	if len(numbered) == 1 && !number.MatchString(filepath.Base(files[0])) && !evidence.RankNumber.MatchString(files[0]) {
		return len(files)
	}
	all := strings.Join(number.FindAllString(filepath.Dir(files[0]), -1), " ")
	if len(numbered) > 1 && filepath.Dir(files[0]) == filepath.Dir(files[len(files)-1]) {
		delete(numbered, all)
	}
	return len(numbered)
}

// namesWholeSave reports whether pattern can match only one file of the save that file belongs
// to, because its wildcards stand for nothing but the number of the step.
func namesWholeSave(pattern, file string, ranks int) bool {
	parts, names := strings.Split(filepath.Clean(pattern), "/"), strings.Split(file, "/")
	if len(parts) != len(names) {
		return false // the pattern names a folder
	}
	isNoRank := func(digits string) bool {
		n, err := strconv.Atoi(digits)
		return err != nil || n >= ranks
	}
	for i, name := range names {
		if !strings.ContainsAny(parts[i], "*?[") {
			continue
		}
		name = checkpointNumber.ReplaceAllStringFunc(stepNumber.ReplaceAllString(name, " "), func(text string) string {
			if isNoRank(number.FindString(text)) || i < len(names)-1 {
				return " "
			}
			return text
		})
		// A folder that is only numbered, as in 1200/done, is a step's.
		if i < len(names)-1 && name != "" && number.FindString(name) == name && isNoRank(name) {
			continue
		}
		given := word.FindAllString(parts[i], -1)
		if slices.ContainsFunc(word.FindAllString(name, -1), func(w string) bool { return !slices.Contains(given, w) }) {
			return false
		}
	}
	return true
}
