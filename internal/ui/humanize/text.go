// Package humanize formats values for people, and keeps foreign text harmless.
package humanize

import (
	"fmt"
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
