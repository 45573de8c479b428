package archive

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"spot-agent/internal/checkpoint/format/index"
)

// saveCounter finds the first number in a path that counts saves. What comes before it names the series.
var saveCounter = regexp.MustCompile(`(?i)^(.*?(?:step|epoch|iter|iteration|checkpoint|ckpt|chk)s?[._=-]?)(\d{1,18})(?:[^0-9a-z]|$)`)

// countedSave is a file of the save with this number.
type countedSave struct {
	number   int64
	modified time.Time
}

// highestSaves has the save with the highest number in each series.
type highestSaves map[string]countedSave

func (h highestSaves) note(e *index.Entry) {
	const maxSeries = 16
	if e.Kind != index.File || len(h) > maxSeries {
		return
	}
	if found := saveCounter.FindStringSubmatch(e.Path); found != nil {
		number, _ := strconv.ParseInt(found[2], 10, 64)
		if highest, isKnown := h[found[1]]; !isKnown || number > highest.number {
			h[found[1]] = countedSave{number, e.Modified}
		}
	}
}

// haveStartedOver reports whether one of these deleted saves has been followed by one with less than
// half its number. A job that replaces all its files counts on, and one with a few slots stays below leastCount.
func (h highestSaves) haveStartedOver(entries []index.Entry) bool {
	const leastCount = 10
	for series, deleted := range h {
		present := highestSaves{}
		for i := 0; i < len(entries) && deleted.number >= leastCount; i++ {
			if strings.HasPrefix(entries[i].Path, series) {
				present.note(&entries[i])
			}
		}
		if now, exists := present[series]; exists && now.number < deleted.number/2 && now.modified.After(deleted.modified) {
			return true
		}
	}
	return false
}
