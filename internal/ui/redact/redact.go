// Package redact remembers the secrets that this process has read, and takes them
// out of what commands print.
package redact

import (
	"bytes"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	// Mark stands where a secret was.
	Mark = "[redacted]"
	// keptVersions of each file are remembered, since a service may print one that was rotated.
	keptVersions = 4
	// leastPrefix is how much of a secret counts where the text breaks off.
	leastPrefix = 4
	// quoting is what a shell adds around and inside a value that it traces.
	quoting = `'"\$`
	// mostGrowth is how many bytes quoting makes of one, as in '"'"'.
	mostGrowth = 5
)

// Secrets is a set that never changes. The zero value is empty.
type Secrets struct {
	whole []string
	// forms are the ways in which they may be printed, each unquoted.
	forms   [][]byte
	longest int
}

var known struct {
	sync.Mutex
	byPath map[string][]string
	all    Secrets
}

// Remember adds what was read from path to Known.
func Remember(path, secret string) {
	known.Lock()
	defer known.Unlock()
	versions := known.byPath[path]
	if slices.Contains(versions, secret) {
		return
	}
	if known.byPath == nil {
		known.byPath = map[string][]string{}
	}
	known.byPath[path] = append(versions[max(0, len(versions)-keptVersions+1):], secret)
	var all []string
	for _, versions := range known.byPath {
		all = append(all, versions...)
	}
	known.all = New(all...)
}

// Known returns the secrets of all handlers: one may print what another has read.
func Known() Secrets {
	known.Lock()
	defer known.Unlock()
	return known.all
}

// New makes a set.
func New(secrets ...string) Secrets {
	s := Secrets{whole: secrets}
	for _, secret := range secrets {
		s.longest = max(s.longest, len(secret))
		forms := []string{secret, escaped(secret, false), escaped(secret, true), url.QueryEscape(secret), url.PathEscape(secret)}
		for line := range strings.Lines(secret) {
			if strings.ContainsFunc(line, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }) {
				forms = append(forms, line)
			}
		}
		slices.Sort(forms)
		for _, form := range slices.Compact(forms) {
			if bare, _ := unquote([]byte(form)); len(bytes.TrimSpace(bare)) > 0 {
				s.forms = append(s.forms, bytes.TrimSpace(bare))
			}
		}
	}
	return s
}

// escaped spells a value as bash does inside $'…'. With ascii, that is in the C locale.
func escaped(secret string, ascii bool) string {
	var text strings.Builder
	for _, b := range []byte(secret) {
		switch i := strings.IndexByte("\a\b\t\n\v\f\r\x1b", b); {
		case i >= 0:
			text.WriteString(`\` + "abtnvfrE"[i:i+1])
		case b < ' ' || b == 0x7f || b > 0x7f && ascii:
			fmt.Fprintf(&text, `\%03o`, b)
		default:
			text.WriteByte(b)
		}
	}
	return text.String()
}

// unquote drops quoting, and makes one space of each run of white space, so that a
// value reads the same however a shell has split and quoted it. at has the place in
// text of each byte that is left.
func unquote(text []byte) (bare []byte, at []int) {
	for i, b := range text {
		if b == '\t' || b == '\r' || b == '\n' {
			b = ' '
		}
		if strings.IndexByte(quoting, b) < 0 && (b != ' ' || !bytes.HasSuffix(bare, []byte(" "))) {
			bare, at = append(bare, b), append(at, i)
		}
	}
	return bare, at
}

// Margin is how much text Excerpt needs around its part to know a secret that the part cuts.
func (s Secrets) Margin() int { return mostGrowth * s.longest }

// Excerpt returns text[from:to], with Mark for all that belongs to a secret.
func (s Secrets) Excerpt(text []byte, from, to int) string {
	if len(s.whole) == 0 {
		return string(text[from:to])
	}
	hidden := s.find(text)
	var excerpt strings.Builder
	for i := from; i < to; i++ {
		if !hidden[i] {
			excerpt.WriteByte(text[i])
		} else if i == from || !hidden[i-1] {
			excerpt.WriteString(Mark)
		}
	}
	return excerpt.String()
}

// find says of each byte whether it belongs to a secret.
func (s Secrets) find(text []byte) []bool {
	hidden := make([]bool, len(text))
	hide := func(from, to int) {
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	}
	for _, secret := range s.whole {
		eachIndex(text, []byte(secret), func(i int) { hide(i, i+len(secret)) })
	}
	bare, at := unquote(text)
	for _, form := range s.forms {
		eachIndex(bare, form, func(i int) { hide(at[i], at[i+len(form)-1]+1) })
		// The command may have been cut in the middle of it.
		for n := min(len(form)-1, len(bare)); n >= leastPrefix; n-- {
			if bytes.HasSuffix(bare, form[:n]) {
				hide(at[len(bare)-n], len(text))
				break
			}
		}
	}
	return hidden
}

func eachIndex(text, part []byte, do func(int)) {
	for from := 0; from < len(text); {
		i := bytes.Index(text[from:], part)
		if i < 0 {
			return
		}
		do(from + i)
		from += i + len(part)
	}
}
