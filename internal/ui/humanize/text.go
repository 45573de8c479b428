// Package humanize formats values for people, and keeps foreign text harmless.
package humanize

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Line makes text safe to show on one line of a terminal: whatever is not
// printable is spelled as an escape.
func Line(text string) string {
	var line strings.Builder
	for _, r := range text {
		switch {
		case r == '\t':
			line.WriteByte(' ')
		case unicode.IsGraphic(r):
			line.WriteRune(r)
		default:
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}

// Lines is Line for text that keeps its line breaks.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// Shorten cuts text to at most width characters.
func Shorten(text string, width int) string {
	// The text may be megabytes long.
	if runes := []rune(text[:min(len(text), utf8.UTFMax*max(width+1, 0))]); len(runes) > width {
		return string(runes[:max(width-3, 0)]) + "..."
	}
	return text
}

// Duration gives a duration with no more digits than people read.
func Duration(d time.Duration) string {
	switch size := d.Abs(); {
	case size < 10*time.Millisecond:
		d = d.Round(100 * time.Microsecond)
	case size < time.Second:
		d = d.Round(time.Millisecond)
	case size < time.Minute:
		d = d.Round(100 * time.Millisecond)
	default:
		d = d.Round(time.Second)
	}
	if d != 0 && d.Abs() < time.Millisecond {
		return fmt.Sprintf("%.1fms", d.Seconds()*1000)
	}
	return d.String()
}

// Count gives "1 file" or "2 files".
func Count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Join leaves out the parts that are empty.
func Join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}

// Bytes gives a size such as "512 B" or "1.5 GiB".
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1024, "KMGTPE"
	for size >= 1023.95 { // which would round to 1024.0
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", size, units[0])
}

// Rate gives a speed such as "25.0 MiB/s".
func Rate(n int64, elapsed time.Duration) string {
	return Bytes(int64(float64(n)/max(elapsed, time.Millisecond).Seconds())) + "/s"
}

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
