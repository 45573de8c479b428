package humanize

import (
	"fmt"
	"strings"
	"time"
)

// ParseDuration reads "90s", "1m 30S" or a bare number of seconds.
func ParseDuration(text string) (time.Duration, error) {
	words := strings.Fields(strings.ToLower(text))
	compact := strings.Join(words, "")
	if len(words) == 1 && strings.Trim(compact, "+-0123456789.") == "" {
		compact += "s"
	}
	d, err := time.ParseDuration(compact)
	if err != nil || splitsANumber(words) {
		return 0, fmt.Errorf("%q is not a duration: write it like 500ms, 30s or 5m, or as a number of seconds", text)
	}
	if d < 0 {
		return 0, fmt.Errorf("%q is negative", text)
	}
	return d, nil
}

// splitsANumber catches "1 30s", which must not read as 130s.
func splitsANumber(words []string) bool {
	for i := 1; i < len(words); i++ {
		if before := words[i-1]; before[len(before)-1] <= '9' && words[i][0] <= '9' {
			return true
		}
	}
	return false
}
