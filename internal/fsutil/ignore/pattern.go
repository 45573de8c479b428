package ignore

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	// maxLength is that of the longest path that Linux takes.
	maxLength  = 4096
	anyFolders = "**"
)

// Pattern is one line of a .gitignore. The zero Pattern matches nothing.
type Pattern struct {
	text string
	// names has a glob in the library's syntax for each name of a path, or anyFolders.
	names                          []string
	negated, anchored, foldersOnly bool
}

// Parse refuses the lines that git accepts but that match nothing, such as a comment or ./a.
func Parse(text string) (Pattern, error) {
	if len(text) > maxLength {
		return Pattern{}, fmt.Errorf("pattern %.20q… is longer than %d bytes", text, maxLength)
	}
	p := Pattern{text: text}
	if err := p.compile(); err != nil {
		return Pattern{}, fmt.Errorf("pattern %q %w", text, err)
	}
	return p, nil
}

// String returns the text that was parsed.
func (p Pattern) String() string { return p.text }

// MarshalText returns the text that was parsed.
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.text), nil }

// slips are valid in git, but seldom mean what it takes them for. A backslash says that they do.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`(^|[^\\])\{[^}]*,[^}]*\}`), `has {a,b}, which .gitignore lacks: give each glob by itself, or write \{ for one in a name`},
	{regexp.MustCompile(`(^|[^\\]),[ *]`), `looks like a list: give each glob by itself, or write \, for one in a name`},
	{regexp.MustCompile(`^!?[ \x{00A0}]`), `starts with a space: remove it, or put a backslash before it`},
	{regexp.MustCompile(`^[“”‘’„]`), `starts with a curly quote: use ' instead, or put a backslash before it`},
}

// UnmarshalText is Parse for what a person typed. It also refuses what would match nothing by a slip.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	if *p, err = Parse(string(text)); err != nil {
		return err
	}
	for _, slip := range slips {
		if slip.pattern.Match(text) {
			return fmt.Errorf("pattern %q %s", text, slip.advice)
		}
	}
	return nil
}

// Below returns the rest of a pattern that starts with an absolute folder's own path.
func (p Pattern) Below(folder string) (rest string, found bool) {
	return strings.CutPrefix(strings.TrimPrefix(p.text, "!"), folder+"/")
}

func (p *Pattern) compile() error {
	switch {
	case strings.HasPrefix(p.text, "#"):
		return errors.New(`would be a comment: write \# for a name that starts with #`)
	case strings.ContainsAny(p.text, "\n\x00"):
		return errors.New("holds a line break or a NUL: give each pattern as an item of its own")
	}
	glob := trimSpaces(p.text)
	glob, p.negated = strings.CutPrefix(glob, "!")
	glob, p.foldersOnly = strings.CutSuffix(glob, "/")
	p.anchored = strings.Contains(glob, "/")
	if glob = strings.TrimPrefix(glob, "/"); glob == "" {
		return errors.New("names nothing: write * for everything")
	}
	for more := true; more; {
		var name string
		var err error
		if name, glob, more, err = cutName(glob); err != nil {
			return err
		}
		if name == "" || name == "." || name == ".." {
			return errors.New("can match nothing, because no path has //, . or .. in it: a leading / stands for the top folder")
		}
		p.names = append(p.names, runePerByte(name))
	}
	if last := &p.names[len(p.names)-1]; *last == anyFolders {
		if p.anchored {
			p.names = append(p.names, "*") // a/** is what is in a, and not a itself
		} else {
			*last = "*"
		}
	}
	return nil
}

// trimSpaces drops the spaces at the end, except one that a backslash keeps.
func trimSpaces(text string) string {
	trimmed := strings.TrimRight(text, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != text {
		return trimmed + " "
	}
	return trimmed
}

// cutName translates the glob up to its first slash into the library's syntax.
func cutName(glob string) (name, rest string, more bool, err error) {
	if first, rest, more := strings.Cut(glob, "/"); len(first) > 1 && strings.Trim(first, "*") == "" {
		return anyFolders, rest, more, nil
	}
	var out []byte
	for glob != "" {
		c := glob[0]
		glob = glob[1:]
		switch c {
		case '*':
			out, glob = append(out, c), strings.TrimLeft(glob, "*")
			continue
		case '?':
			out = append(out, c)
			continue
		case '[':
			if out, glob, err = appendClass(out, glob); err != nil {
				return "", "", false, err
			}
			continue
		case '\\':
			if glob == "" {
				return "", "", false, errors.New(`ends in a backslash: write \\ for one in a name`)
			}
			c, glob = glob[0], glob[1:]
		}
		if c == '/' {
			return string(out), glob, true, nil
		}
		if strings.IndexByte(`*?[]{}\`, c) >= 0 { // git has no {a,b}
			out = append(out, '\\')
		}
		out = append(out, c)
	}
	return string(out), "", false, nil
}

// Exactly returns the pattern that matches one path below the top, whatever is in its name.
func Exactly(path string) Pattern {
	var text strings.Builder
	for _, r := range "/" + path {
		if strings.ContainsRune(`\*?[]{}, `, r) {
			text.WriteByte('\\')
		}
		text.WriteRune(r)
	}
	pattern, _ := Parse(text.String()) // one that is too long matches nothing
	return pattern
}
