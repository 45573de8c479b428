package humanize

import (
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// SafeJSON returns a writer that makes JSON safe for a terminal, and keeps its
// meaning. encoding/json leaves DEL, C1 controls and bidi controls raw; this spells
// all that is not printable as \u escapes. Each Write must hold whole characters.
func SafeJSON(out io.Writer) io.Writer { return jsonWriter{out} }

type jsonWriter struct{ out io.Writer }

func (w jsonWriter) Write(data []byte) (int, error) {
	safe := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r <= '~' || unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	if _, err := w.out.Write(safe); err != nil {
		return 0, err
	}
	return len(data), nil
}
